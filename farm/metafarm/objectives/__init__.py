"""The one language for filters, figures of merit and design goals."""
