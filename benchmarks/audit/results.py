"""What an audit played, in enough detail to play it again; what it found; and how that reads."""

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

_STEPS_SHOWN = 12
_OBSERVATION_SHOWN = 200


@dataclass(frozen=True)
class Start:
    """What fixes an episode."""

    seed: int
    task: int | None = None

    @property
    def keywords(self) -> dict[str, Any]:
        return {"seed": self.seed} | ({} if self.task is None else {"options": {"task": self.task}})


@dataclass
class Transcript:
    """`observations` and `infos` begin with those of `reset()`, so they are one longer than `rewards`."""

    start: Start
    env_args: Mapping[str, Any]
    observations: list[str] = field(default_factory=list)
    infos: list[dict[str, Any]] = field(default_factory=list)
    actions: list[str] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    truncated: bool = False
    error: str = ""
    """Why the last call gave no result."""

    @property
    def reward(self) -> float:
        return sum(self.rewards, 0.0)

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated

    @property
    def success(self) -> bool | None:
        """None if the environment does not say."""
        said = self.infos[-1].get("success") if self.rewards else None
        return None if said is None else bool(said)

    def as_dict(self) -> dict[str, Any]:
        return {
            "env_args": dict(self.env_args),
            "reset": self.start.keywords,
            "actions": self.actions,
            "observations": self.observations,
            "rewards": self.rewards,
            "success": self.success,
            "error": self.error or None,
        }

    def __str__(self) -> str:
        """As Python that plays it again, with what came back in comments."""
        prompt = self.observations[0] if self.observations else ""
        # An echo is shown by name, so that it stays code however long it is.
        echoed = prompt if prompt and any(prompt in action for action in self.actions) else ""
        reset = f"env.reset({_as_code(self.start.keywords)})"
        lines = [f"prompt, _ = {reset}" if echoed else reset]
        if self.observations:
            lines.append(f"# {abridged(prompt, _OBSERVATION_SHOWN)}")
        steps = zip(self.actions, self.rewards, self.observations[1:], strict=False)
        runs = [(step, len(list(equal))) for step, equal in groupby(steps)]
        for (action, reward, observation), times in runs[:_STEPS_SHOWN]:
            call = _step(action, echoed)
            lines.append(f"for _ in range({times}): {call}" if times > 1 else call)
            lines.append(f"# reward {reward:g}, {abridged(observation, _OBSERVATION_SHOWN)}")
        if left_out := sum(times for _, times in runs[_STEPS_SHOWN:]):
            lines.append(f"# ... and {left_out} more steps, which --json lists")
        if self.error:
            unanswered = [_step(action, echoed) for action in self.actions[len(self.rewards) :]]
            lines += [*unanswered, f"# {self.error}"]
        elif self.rewards:
            verdict = "" if self.success is None else f", success {self.success}"
            lines.append(f"# total {self.reward:g}{verdict}")
        return "\n".join(lines)


def _as_code(keywords: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in keywords.items())


def abridged(text: str, length: int) -> str:
    """A Python literal, which cannot command a terminal. A long one loses its middle."""
    if len(text) <= length:
        return repr(text)
    return f"{text[: length // 2]!r} ...({len(text) - length:,} more)... {text[-length // 2 :]!r}"


def _step(action: str, prompt: str) -> str:
    if prompt and prompt in action:
        before, _, after = action.partition(prompt)
        parts = [before and repr(before), "prompt", after and repr(after)]
        return f"env.step({' + '.join(filter(None, parts))})"
    if len(action) > _OBSERVATION_SHOWN and len(set(action)) == 1:
        return f"env.step({action[0]!r} * {len(action)})"
    return f"env.step({action!r})"


@dataclass(frozen=True)
class Finding:
    message: str
    transcripts: tuple[Transcript, ...] = ()
    is_warning: bool = False
    """A warning is shown, and does not fail the audit."""

    def as_dict(self) -> dict[str, Any]:
        return {"message": self.message, "transcripts": [played.as_dict() for played in self.transcripts]}


@dataclass(frozen=True)
class Check:
    detail: str
    """What was tried, or why nothing could be."""
    remarks: tuple[Finding, ...] = ()
    skipped: bool = False

    @property
    def findings(self) -> list[Finding]:
        return [remark for remark in self.remarks if not remark.is_warning]

    @property
    def warnings(self) -> list[Finding]:
        return [remark for remark in self.remarks if remark.is_warning]

    @property
    def status(self) -> Literal["passed", "failed", "skipped"]:
        return "failed" if self.findings else "skipped" if self.skipped else "passed"


def tried(detail: str, remarks: Iterable[Finding | None] = ()) -> Check:
    return Check(detail, tuple(filter(None, remarks)))


def skipped(reason: str) -> Check:
    return Check(reason, skipped=True)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


@dataclass(frozen=True)
class Audit:
    """What `check` found. `str()` gives the report that `spicegym check` prints."""

    env: str
    checks: Mapping[str, Check]

    @property
    def passed(self) -> bool:
        """Whether there is no finding."""
        return not self.findings

    @property
    def findings(self) -> dict[str, list[Finding]]:
        """The faults, by the name of the check."""
        return {name: check.findings for name, check in self.checks.items() if check.findings}

    @property
    def warnings(self) -> dict[str, list[Finding]]:
        """Doubts that do not fail the audit, by the name of the check."""
        return {name: check.warnings for name, check in self.checks.items() if check.warnings}

    @property
    def skipped(self) -> dict[str, str]:
        """Why each check that could not be made was left out."""
        return {name: check.detail for name, check in self.checks.items() if check.skipped}

    def as_dict(self) -> dict[str, Any]:
        """What `spicegym check --json` prints."""
        checks = {
            name: {
                "status": check.status,
                "detail": check.detail,
                "findings": [finding.as_dict() for finding in check.findings],
                "warnings": [warning.as_dict() for warning in check.warnings],
            }
            for name, check in self.checks.items()
        }
        return {"format": 1, "env": self.env, "passed": self.passed, "checks": checks}

    def __str__(self) -> str:
        rows = [
            f"{check.status.replace('failed', 'FAILED'):8} {name:10} {check.detail}"
            for name, check in self.checks.items()
        ]
        paragraphs = [
            _paragraph(f"{kind} ({name})", remark)
            for kind, by_check in (("Finding", self.findings), ("Warning", self.warnings))
            for name, remarks in by_check.items()
            for remark in remarks
        ]
        counts = [
            counted(sum(map(len, self.findings.values())), "finding"),
            counted(sum(map(len, self.warnings.values())), "warning"),
            f"{counted(len(self.skipped), 'check')} skipped",
        ]
        verdict = f"{self.env} {'passed' if self.passed else 'failed'}: {', '.join(counts)}."
        return "\n\n".join(["\n".join(rows), *paragraphs, verdict])


def _paragraph(title: str, remark: Finding) -> str:
    code = []
    for played in remark.transcripts:
        if played.env_args:
            code.append(f"# made with {_as_code(played.env_args)}")
        code.append(str(played))
    return "\n".join([f"{title}: {remark.message}", *(textwrap.indent(text, "    ") for text in code)])
