"""The release archive, made by the real script from the executable under test."""

import os
import platform
import re
import subprocess
import tomllib

import pytest

from install.dist import ROOT, release

VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]


def test_it_is_named_for_its_version_and_has_a_checksum(archive):
    assert archive.name == f"cubegate-{VERSION}-{platform.machine()}-linux.tar.gz"
    assert sorted(os.listdir(archive.parent)) == [archive.name, f"{archive.name}.sha256"]
    checked = subprocess.check_output(["sha256sum", "-c", f"{archive.name}.sha256"], cwd=archive.parent)
    assert checked.decode() == f"{archive.name}: OK\n"


def test_the_stripped_executable_runs_the_demo_in_a_clean_home(prefix, tmp_path):
    assert b".symtab" not in subprocess.check_output(["readelf", "--sections", prefix / "bin/cubegate"])
    environment = {"HOME": str(tmp_path), "PATH": str(prefix / "bin")}
    demo = ["cubegate", "demo", "--scale", "0.001"]
    done = subprocess.run(demo, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "All 13 queries gave the same rows both ways" in done.stdout, done.stderr
    assert done.returncode == 0
    assert os.listdir(tmp_path) == [".cubegate"]


@pytest.mark.parametrize(
    ("line", "offered"),
    [("cubegate dem", "demo"), ("cubegate ctl de", "delete"), ("cubegate demo --sc", "--scale")],
)
def test_bash_completes(prefix, line, offered):
    script = """
        source "$1"
        read -ra COMP_WORDS <<<"$2"
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        [[ $(complete -p cubegate) =~ -F\\ ([^ ]+) ]]
        "${BASH_REMATCH[1]}" cubegate "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}"
    """
    completions = prefix / "share/bash-completion/completions/cubegate"
    assert (
        subprocess.check_output(["bash", "-c", script, "-", completions, line], text=True) == f"{offered}\n"
    )


def test_zsh_and_fish_have_completions(prefix):
    assert (prefix / "share/zsh/site-functions/_cubegate").read_text().startswith("#compdef cubegate")
    assert "complete -c cubegate" in (prefix / "share/fish/vendor_completions.d/cubegate.fish").read_text()


def test_the_manual_has_whatever_it_links_to(prefix):
    manual = prefix / "share/doc/cubegate"
    linked = {
        (page.parent / link).resolve()
        for page in manual.rglob("*.md")
        for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]*)?\)", page.read_text())
    }
    assert linked >= {manual / "LICENSE", manual / "conf/cubegate-defaults.conf"}
    assert [file for file in linked if not file.exists()] == []


def test_the_unit_names_what_is_installed_and_outwaits_a_drain(prefix):
    unit = dict(
        re.findall(r"^(\w+)=(.*)", (prefix / "lib/systemd/system/cubegate.service").read_text(), re.M)
    )
    for path in (unit["ExecStart"].split()[0], unit["Documentation"].removeprefix("file:")):
        assert (prefix / path.removeprefix("/usr/local/")).is_file()
    assert unit["ExecStart"].endswith(f" serve --home /var/lib/{unit['StateDirectory']}")
    assert (prefix / "lib/sysusers.d/cubegate.conf").read_text().startswith(f"u {unit['User']} ")
    sample = (prefix / "share/doc/cubegate/conf/cubegate-defaults.conf").read_text()
    assert int(unit["TimeoutStopSec"]) > 60 * int(re.search(r"server.drain.timeout = PT(\d+)M", sample)[1])


def test_without_an_executable_it_builds_one(tmp_path):
    (tmp_path / "main.c").write_text('#include <stdio.h>\nint main(void) { puts("cubegate 9.8.7"); }\n')
    # An optimised build would take an hour, so this stands in for cargo.
    (cargo := tmp_path / "cargo").write_text(f"""#!/bin/sh
        echo "$PWD: $*" >&2
        mkdir -p "$CARGO_TARGET_DIR/release"
        cc -o "$CARGO_TARGET_DIR/release/cubegate" '{tmp_path}/main.c'
    """)
    cargo.chmod(0o755)
    done = release(tmp_path / "out", PATH=f"{tmp_path}:{os.environ['PATH']}", CARGO_TARGET_DIR="out")
    assert done.stderr == f"{ROOT}: build --locked --release -p cubegate --features cluster\n"
    assert done.stdout == f"{tmp_path}/out/dist/cubegate-9.8.7-{platform.machine()}-linux.tar.gz\n"


@pytest.mark.parametrize(
    ("argument", "complaint"), [("--help", "Usage"), ("/", "Usage"), ("/bin/true", "is not Cubegate")]
)
def test_it_packs_nothing_else(tmp_path, argument, complaint):
    done = release(tmp_path / "out", argument)
    assert done.returncode != 0
    assert complaint in done.stderr
    assert os.listdir(tmp_path) == []
