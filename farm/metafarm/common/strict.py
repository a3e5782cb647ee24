"""The base class of the settings that are read from a user's file or request."""

from pydantic import BaseModel, ConfigDict


class Spec(BaseModel):
    """A frozen value that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
