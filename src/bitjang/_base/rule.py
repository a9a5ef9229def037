"""What every kind of argument rule provides. The kinds themselves are in _rules."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from .changes import Changes, as_json
from .patterns import SURROGATE
from .printable import printable

if TYPE_CHECKING:
    from .shape import Shape

Effect = Literal["read", "write", "destroy"]

# The remedy for what a rule refuses whatever its keys say.
NEVER = "no setting of this rule allows it"


class Violation(Exception):
    """The value is outside the rule. The model reads `message`; only the developer, `remedy`."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        # Whether the call is refused even under `mode: observe`.
        self.always_enforced = False
        # What the tool receives if `mode: observe` lets it through. None is the value as sent.
        self.normalised: Any = None


class Rephrase(Violation):
    """The value is refused only for how it is written. That never halts the run."""


class Mistyped(Exception):
    """The value is not of the type that the rule reads. The message says what to send."""


@dataclass(frozen=True, slots=True)
class Protected:
    """The files that no `path` rule admits, as absolute and resolved paths."""

    policy: str | None = None
    # The audit trail and the store. Files called `NAME-*` or `NAME.*` beside them are covered too.
    state: tuple[str, ...] = ()
    # The tools' source files, which a write may not name.
    modules: tuple[str, ...] = ()


@dataclass(slots=True)
class Context:
    """What a rule may know besides the value. One is made for each call."""

    effect: Effect
    bind: Mapping[str, Any]
    protected: Protected
    # Follows symlinks as the kernel would, and keeps a tail that does not exist; raises OSError.
    resolve: Callable[[str], str]
    # Whether the path may lead elsewhere for another process.
    leads_through_proc: Callable[[str], bool]
    # What `~` stands for.
    home: str
    # What the application provides. None where no tool will run, as in `bitjang explain`.
    provided: Mapping[str, Any] | None = None
    # The sibling arguments checked so far; those with `relative_to` are checked last.
    siblings: Mapping[str, Any] = field(default_factory=dict)
    # True while checking an argument that a sibling's `relative_to` names.
    anchor: bool = False
    # A rule that wants a person to be asked adds its reason here.
    questions: list[str] = field(default_factory=list)


class Access(NamedTuple):
    """What a sandbox must open so that its tool can use the values that a rule admits."""

    # Readable for a tool that reads, and writable for any other.
    folders: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    # Those of `hosts` that may be reached without TLS.
    plain_hosts: tuple[str, ...] = ()
    # The `$names` through which a run may add hosts.
    host_names: tuple[str, ...] = ()
    # The parts of the rule that a sandbox cannot enforce, in words for `bitjang explain`.
    unenforced: tuple[str, ...] = ()


class Usage(ABC):
    """Learns from recorded values how much of one of a rule's lists the calls needed."""

    # The kind of finding under which `bitjang review` reports a list that is wider than needed.
    finding: ClassVar[str]

    def __init__(self, key: str, written: tuple[str, ...]) -> None:
        self.key = key
        self.written = written
        # Set once a value could not be judged, after which nothing is suggested.
        self.incomplete = False
        # A value with one of these prefixes cannot change `narrowest`, so the review skips it.
        self.covered: tuple[str, ...] = ()

    @abstractmethod
    def add(self, value: str, masked: bool) -> None:
        """If `masked`, `value` is only the part before the first secret that the trail hid."""

    @abstractmethod
    def narrowest(self) -> list[str]:
        """The entries that would cover every value seen. One with a `$name` stays as written."""

    def edit(self) -> str:
        """What to set in the policy."""
        return f"`{self.key}: {as_json(self.narrowest())}`"


class Rule(ABC):
    """One kind of argument rule: its keys in the policy, its check, and what the commands ask.

    A kind sets the four class attributes that have no default, and writes the three abstract
    methods. The constructor takes the keys that the policy wrote. If they make no sense, it raises
    a ValueError that says what to correct.
    """

    # Its key in the policy, which is also its name in the registry.
    kind: ClassVar[str]
    # The keys that it takes.
    shape: ClassVar[type[Shape]]
    # What editors show beside its key.
    summary: ClassVar[str]
    # A valid setting in YAML, for error messages.
    example: ClassVar[str]
    # The package extra that is missing when the constructor raises ImportError.
    extra: ClassVar[str | None] = None
    # Whether a value that passes is sent to an outsider, as a URL is, and so can carry a secret.
    sends_outward: ClassVar[bool] = False
    # What its values are, as `vouched` would name them, such as "email".
    value_kind: ClassVar[str | None] = None
    # For a kind whose values run programs: the warning to give if the tool has no sandbox.
    needs_sandbox: ClassVar[str | None] = None
    # The other argument that `check` reads from `Context.siblings`. The policy's key has this name.
    relative_to: str | None = None

    @classmethod
    def load(cls, options: dict[str, Any], folder: str) -> Self:
        """Builds the rule from the keys that were written. `folder` holds the policy file."""
        return cls(**options)

    @abstractmethod
    def check(self, value: Any, context: Context) -> Any:
        """Returns what the tool receives, or raises `Violation` or `Mistyped`.

        `value` is JSON, but never a list or None: a list's items are checked one by one.
        """

    @abstractmethod
    def describe(self, bind: Mapping[str, Any]) -> str:
        """The rule in a sentence, for the model."""

    @abstractmethod
    def changes_to(self, new: Self) -> Changes:
        """What `bitjang diff` reports when `new` replaces this rule. Doubt counts as widening."""

    @property
    def names(self) -> frozenset[str]:
        """The `$names` that the rule reads, without the `$`."""
        return frozenset()

    def canonical(self, value: Any) -> Any:
        """One JSON value for all the values that passed `check` and mean the same to the tool."""
        return value

    def base_for(self, bind: Mapping[str, Any]) -> str | None:
        """The folder that a relative value is read from, for a rule whose values are paths."""
        return None

    def verify_sibling(self, kind: str) -> None:
        """Raises `Mistake` if `relative_to` may not name an argument of this `Argument.kind`."""
        return

    def access(self, bind: Mapping[str, Any]) -> Access | None:
        """What the rule grants to a sandbox in this run. None if this kind never grants any."""
        return None

    @property
    def limits_target(self) -> bool:
        """Whether it limits what a call acts on. A length limit alone, for one, does not."""
        return True

    @property
    def admits_free_text(self) -> bool:
        """Whether the model can put words of its own, such as a link, in a value that passes."""
        return True

    def warnings(self) -> Iterator[tuple[str, str, str]]:
        """Where it protects less than it seems to, as (key, message, remedy)."""
        yield from ()

    def keys_needing_sandbox(self) -> Iterator[tuple[str, str]]:
        """Its settings that load only with `isolation: sandbox`, as (key, why)."""
        yield from ()

    def advice_to_ask_less(self, where: str) -> str | None:
        """If the rule can ask a person, the edit at `where` that makes it ask less often."""
        return None

    def usage(self) -> Usage | None:
        """A fresh `Usage`, if `bitjang review` can suggest how to narrow this rule."""
        return None


def shown(value: object, limit: int = 120) -> str:
    """`value` for a message: quoted, shortened, and with nothing hidden in it."""
    text = str(value)
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[-(limit // 2) :]}"
    return f"'{printable(text)}'"


def listing(entries: Iterable[str]) -> str:
    return ", ".join(entries) or "(none)"


def as_text(value: object, what: str, limit: int) -> str:
    """`value` as a string that a parser can be given: UTF-8, without NUL, `limit` long at most."""
    if not isinstance(value, str):
        raise Mistyped(f"send {what} as a string")
    if len(value) > limit:
        raise Violation(
            f"{shown(value)} is too long for {what}: the limit is {limit:,} characters",
            "no policy raises this limit",
        )
    if "\0" in value or (not value.isascii() and SURROGATE.search(value)):
        raise Violation(f"{shown(value)} holds a NUL or broken Unicode", NEVER)
    return value
