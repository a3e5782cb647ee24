"""Turns pydantic's errors into one message that names the key, the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError

from metafarm.common.strict import Spec
from metafarm.errors import StudyError


def suggestion(word: str, known: Iterable[str], kind: str = "one of") -> str:
    """Return a sentence that offers the known word nearest to `word`, or else lists them all."""
    known = list(known)
    close = [k for k in known if k.casefold() == word.casefold()] or get_close_matches(
        word, known, 1
    )
    return f"Did you mean {close[0]!r}?" if close else f"Use {kind}: {', '.join(known) or 'none'}."


def explain(error: ValidationError, prefix: str = "", *, skip: int = 0) -> StudyError:
    """Return the most telling of a validation's errors, as a `StudyError`.

    Args:
        error: What pydantic raised.
        prefix: The key of the part of the file that was validated.
        skip: How many leading parts of pydantic's location to drop, as they are no keys.
    """
    # A misspelt key also shows up as a missing one; the misspelling is the cause.
    finding = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    path = finding["loc"][skip:]
    key = prefix + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    key, value = key.lstrip(".") or "the file", finding["input"]
    match finding["type"]:
        case "extra_forbidden":
            close = get_close_matches(str(path[-1]), _all_keys(Spec) - {path[-1]}, 1)
            remedy = (
                f"Did you mean {close[0]!r}?" if close else "Remove it, or check its indentation."
            )
            return StudyError(f"{key}: unknown key. {remedy}")
        case "missing":
            return StudyError(f"{key}: missing. Add it.")
        case "value_error":
            return StudyError(f"{key}: {finding['ctx']['error']}.")
        case "union_tag_not_found":
            return StudyError(f"{key}.type: missing. Add it, such as `type: rectangle`.")
        case "union_tag_invalid":
            kinds = [*finding["ctx"]["expected_tags"].replace("'", "").split(", "), "mask"]
            tag = finding["ctx"]["tag"]
            return StudyError(f"{key}.type: unknown shape {tag!r}. {suggestion(tag, kinds)}")
        case "model_type" | "dict_type":
            wanted = "should be a set of `key: value` pairs"
        case _:
            wanted = finding["msg"].replace("Input ", "").replace("valid tuple", "list")
            wanted = wanted.replace("Tuple", "the list").replace(" after validation", "")
    return StudyError(f"{key}: {wanted}, but is {value!r:.80}. Correct the value.")


def _all_keys(spec: type[Spec]) -> set[str]:
    own = {field.alias or name for name, field in spec.model_fields.items()}
    return own.union(*map(_all_keys, spec.__subclasses__()), {"material", "when"})
