"""Choosing a back end, bad arguments, and the parsers of what the code sends."""

import json
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spicegym import InfrastructureError, InputError
from spicegym.cli import doctor as machine
from spicegym.containers import Sandbox
from spicegym.containers.inside import confine
from spicegym.containers.inside.plain import from_line, pack, to_line, unpack
from spicegym.containers.session import _read_report

linux = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap runs only on Linux")


@pytest.fixture(scope="module")
def local():
    with Sandbox("unsafe-local", disk=1 << 20) as box:
        yield box


def test_with_no_sandbox_it_refuses_and_says_how_to_get_one(no_engine, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InfrastructureError, match=r"Install Docker.*apt install bubblewrap"):
        Sandbox()
    assert machine._sandbox().startswith("missing. No sandbox")


def test_a_bubblewrap_that_cannot_start_is_quoted(monkeypatch, tmp_path):
    (program := tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2\nexit 1\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InfrastructureError, match=r"bwrap: No permissions.*user namespaces"):
        Sandbox("bubblewrap")


@linux
def test_the_variable_sets_the_default_and_an_argument_overrides_it(no_engine, monkeypatch):
    assert machine._sandbox() == "ready, on bubblewrap"
    monkeypatch.setenv("SPICEGYM_SANDBOX", "unsafe-local")
    with Sandbox() as default, Sandbox("bubblewrap") as named:
        assert (default.backend, named.backend) == ("unsafe-local", "bubblewrap")
    monkeypatch.setenv("SPICEGYM_SANDBOX", "bubblewarp")
    with pytest.raises(InputError, match=r"SPICEGYM_SANDBOX.*Did you mean 'bubblewrap'"):
        Sandbox()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("timeout", 0),
        ("timeout", float("nan")),
        ("timeout", 10**400),
        ("timeout", "5"),
        ("memory", 512),
        ("disk", "1g"),
        ("processes", 0),
        ("output", True),
        ("cores", 1.5),
        ("gpu", "yes"),
        ("image", None),
    ],
)
def test_a_bad_limit_is_named(name, value):
    with pytest.raises(InputError, match=name):
        Sandbox("unsafe-local", **{name: value})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"code": b"1"}, "code must be a string"),
        ({"timeout": -1}, "timeout"),
        ({"tools": [print]}, "tools must be a dict"),
        ({"tools": {"a b": print}}, "'a b'"),
        ({"tools": {"f": 1}}, "must be a function"),
        ({"variables": {"class": 1}}, "'class'"),
        ({"variables": {"x": object()}}, "plain data"),
        ({"files": {"../up": b""}}, "within the scratch folder"),
        ({"files": {"/root": b""}}, "within the scratch folder"),
        ({"files": {"a": b"", "a/b": b""}}, "also a folder"),
        ({"files": {"f": 1}}, "bytes or a string"),
        ({"files": {"f": bytes(1 << 20)}}, "Raise disk="),
        ({"fetch": "out.txt"}, "list of file names"),
        ({"fetch": ["a\0b"]}, "within the scratch folder"),
    ],
)
def test_a_bad_run_is_refused_and_the_session_loses_nothing(local, arguments, message):
    with local.session() as session:
        session.run("x = 1", timeout=60)
        with pytest.raises(InputError, match=message):
            session.run(**{"code": "x = 2"} | arguments)
        assert session.run("x", timeout=60).value == 1


keys = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
plain = st.recursive(
    keys | st.sets(keys) | st.frozensets(keys),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys | st.tuples(keys), inner),
    max_leaves=12,
)
tags = st.sampled_from(["dict", "set", "tuple", "bytes", "ok", "out"])
any_json = st.recursive(
    st.none() | st.integers() | st.floats() | tags,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(tags, inner, max_size=2),
    max_leaves=8,
)


@given(plain)
def test_plain_data_survives_the_trip(value):
    back = unpack(from_line(to_line(pack(value))))
    assert back == value and type(back) is type(value)


@given(any_json, any_json, st.binary(max_size=3))
def test_any_report_is_read_or_refused(value, sizes, rest):
    report = _read_report(json.dumps(["ok", value, sizes]).encode() + b"\n" + rest, ["out"], 1 << 20)
    assert report is None or (report[0] == "ok" and b"".join(report[2].values()) == rest)


def test_keys_chosen_to_collide_are_refused():
    with pytest.raises(ValueError, match="share a hash"):
        unpack({"set": [n * sys.hash_info.modulus for n in range(2000)]})


@pytest.mark.parametrize(("column", "header"), [(0, "*/asm/unistd_64.h"), (1, "asm-generic/unistd.h")])
def test_the_filters_numbers_are_the_kernels(column, header):
    text = "".join(path.read_text() for path in Path("/usr/include").glob(header))
    numbers = {name: int(number) for name, number in re.findall(r"#define __NR_(\w+)\s+(\d+)", text)}
    if "memfd_secret" not in numbers:
        pytest.skip("this machine has no recent kernel headers for that processor")
    calls = confine._ABSENT | confine._NOT_ON_THE_RUNNER
    for name in ("clone", "socket", "socketpair", "setpriority", "setsid"):
        calls[name] = getattr(confine, f"_{name.upper()}")
    assert {name: pair[column] for name, pair in calls.items()} == {name: numbers[name] for name in calls}
