"""What an audit found, and how it reads."""

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from spicegym.benchmarks.audit.transcript import Transcript, keywords_as_code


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
    return f"{count} {noun}{'s' * (count != 1)}"


@dataclass(frozen=True)
class Audit:
    """`str()` gives the report that `spicegym check` prints."""

    env: str
    checks: Mapping[str, Check]

    @property
    def passed(self) -> bool:
        return not self.findings

    @property
    def findings(self) -> dict[str, list[Finding]]:
        """By the name of the check."""
        return {name: check.findings for name, check in self.checks.items() if check.findings}

    @property
    def warnings(self) -> dict[str, list[Finding]]:
        return {name: check.warnings for name, check in self.checks.items() if check.warnings}

    @property
    def skipped(self) -> dict[str, str]:
        """Why each check that could not be made was left out."""
        return {name: check.detail for name, check in self.checks.items() if check.skipped}

    def as_dict(self) -> dict[str, Any]:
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
    made_with = [
        f"# made with {keywords_as_code(played.env_args)}\n" * bool(played.env_args) + str(played)
        for played in remark.transcripts
    ]
    return "\n".join([f"{title}: {remark.message}", *(textwrap.indent(text, "    ") for text in made_with)])
