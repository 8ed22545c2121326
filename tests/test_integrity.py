"""Damage is found, named and never passed on; variants share files and stay whole."""

import json
import os
import shlex
import shutil

import pytest
import zarr
from PIL import Image

from datasets_spec import DamagedStoreError, NoisydtError, open_store
from noisydt import train
from tests.conftest import TINY
from tests.stores import arrays, assert_same_arrays, flip_a_bit, overwrite
from tests.test_commands import invoke, made

CHUNK = "data/frames/c.0.0.0"
DAMAGE = {
    "missing": lambda file: file.unlink(),
    "cut off": lambda file: overwrite(file, file.read_bytes()[:-1]),
    "altered": flip_a_bit,
}


@pytest.mark.parametrize("path", [CHUNK, "data/actions/c.0", "meta/episode_ends/c.0"])
@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_chunk_is_refused(store, tmp_path, how, path):
    copy = shutil.copytree(store, tmp_path / "copy.zarr")
    DAMAGE[how](copy / path)
    for use in (lambda: open_store(copy).load(), lambda: train(copy, settings=TINY)):
        with pytest.raises(DamagedStoreError, match=f"{path} is {how}"):
            use()
    result = invoke("verify", copy)
    assert result.exit_code == 1 and f"{path} is {how}" in result.stdout


@pytest.mark.parametrize("path", ["zarr.json", "data/frames/zarr.json"])
@pytest.mark.parametrize("how", DAMAGE)
def test_damaged_metadata_is_found_and_can_be_deleted(store, tmp_path, how, path):
    copy = shutil.copytree(store, tmp_path / "copy.zarr")
    DAMAGE[how](copy / path)
    result = invoke("verify", copy)
    assert result.exit_code == 1 and "DAMAGED" in result.stdout
    assert invoke("rm", copy).exit_code == 0 and not copy.exists()


def test_edited_provenance_and_newer_formats_are_refused(store, tmp_path):
    root = shutil.copytree(store, tmp_path / "copy.zarr") / "zarr.json"
    text = root.read_bytes()
    for old, new, message in [
        (b'"ratio": 0.6', b'"ratio": 0.8', "altered"),
        (b'"format_version": 1', b'"format_version": 2', "Upgrade"),
    ]:
        overwrite(root, text.replace(old, new))
        with pytest.raises(NoisydtError, match=message):
            open_store(root.parent)


def test_verify_names_every_store_that_shares_the_damage_and_its_remedy_works(build, tmp_path):
    low, high, other = (
        *build("shot", "0.6,0.8", store="my stores"),
        build("impulse", 1, store="my stores"),
    )
    identities = [open_store(store).identity for store in (low, high)]
    flip_a_bit(low / CHUNK)
    report = invoke("verify", low).stdout
    assert f"DAMAGED {low}" in report and f"DAMAGED {high}" in report and str(other) not in report
    for line in report.splitlines():
        if "Rebuild it: " in line:
            for command in line.partition("Rebuild it: ")[2].split(" && "):
                assert invoke(*shlex.split(command)[1:]).exit_code == 0
    assert "4 store(s) intact" in invoke("verify", tmp_path / "my stores").stdout
    assert [open_store(store).identity for store in (low, high)] == identities


def test_verify_looks_through_a_whole_folder_and_knows_a_copy(build, tmp_path):
    copy = shutil.copytree(build(store=tmp_path / "lab/a/stores"), tmp_path / "lab/copy.zarr")
    assert "2 store(s) intact" in invoke("verify", "lab").stdout
    flip_a_bit(copy / CHUNK)
    report = invoke("verify", "lab").stdout
    assert "copy it again" in report and "--store" not in report


def test_damage_is_never_passed_on(build):
    damaged = build("shot", 0.6)
    flip_a_bit(damaged / CHUNK)
    assert invoke("verify", build("shot", 0.8)).exit_code == 0
    flip_a_bit(damaged.parent / "clean.zarr/data/frames/c.2.0.0")
    with pytest.raises(DamagedStoreError, match=r"clean\.zarr is damaged"):
        build("speckle", 0.2)
    assert not (damaged.parent / "speckle-0.2.zarr").exists()


@pytest.mark.parametrize("path", [CHUNK, "zarr.json"])
def test_a_store_with_a_missing_file_is_not_handed_out_again(build, path):
    (build() / path).unlink()
    with pytest.raises(NoisydtError, match="noisydt rm"):
        build()


def test_variants_share_files_and_stay_whole(build, tmp_path):
    low, high = build("shot", 0.4), build("shot", 0.8)
    clean, expected = low.parent / "clean.zarr", arrays(high)
    assert (low / CHUNK).samefile(high / CHUNK)
    assert (low / "data/frames/c.2.0.0").samefile(clean / "data/frames/c.2.0.0")
    assert (high / "data/rewards/c.0").samefile(clean / "data/rewards/c.0")
    copy = shutil.copytree(high, tmp_path / "copy")
    assert invoke("rm", low, clean).exit_code == 0
    assert [path.name for path in high.parent.iterdir()] == [high.name]
    assert invoke("verify", high).exit_code == invoke("verify", copy).exit_code == 0
    assert (arrays(high)["data/frames"] == expected["data/frames"]).all()


def test_a_file_system_without_links(build, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    linked = build("shot", 0.4, store=tmp_path / "linked")
    monkeypatch.setattr(os, "link", refuse)
    assert_same_arrays(build("shot", 0.4), linked)


def test_rm_deletes_nothing_but_stores(build, tmp_path):
    store = build()
    foreign = tmp_path / "thesis.zarr"
    foreign.mkdir()
    (foreign / "zarr.json").write_text("{}")
    for target in (tmp_path, store.parent, store / "data", foreign, tmp_path / "absent.zarr"):
        assert invoke("rm", store, target).exit_code == 1
    (store / "notes.txt").touch()
    assert "notes.txt is not part" in invoke("rm", store).stderr
    assert foreign.exists() and invoke("verify", store).exit_code == 0


@pytest.mark.parametrize(
    "path",
    [
        "data/notes.txt",
        "meta/my_labels/c.0",
        "data/frames/c.0.0.0.bak",
        "data/frames/c.99.0.0",
        ".git/config",
        "data/frames/.notes",
    ],
)
def test_rm_keeps_a_store_with_anyones_file_in_it(build, path):
    store = build()
    (store / path).parent.mkdir(exist_ok=True)
    (store / path).write_text("mine")
    assert "is not part of the store" in invoke("rm", store).stderr
    assert (store / path).read_text() == "mine" and invoke("verify", store).exit_code == 0


def test_rm_keeps_someones_own_zarr_with_our_arrays(store):
    mine = shutil.copytree(store, "mine.zarr")
    os.unlink("mine.zarr/zarr.json")
    zarr.create_group(mine, attributes={"author": "me"})
    assert "is not a store" in invoke("rm", mine).stderr and os.path.exists("mine.zarr/meta")
    assert "rm" not in invoke("info", mine).stderr.split()


def test_rm_follows_no_link(build, tmp_path):
    store = build()
    (tmp_path / "link.zarr").symlink_to(store)
    assert invoke("rm", "link.zarr").exit_code == 0 and not (tmp_path / "link.zarr").is_symlink()
    (store / "meta").rename(tmp_path / "elsewhere")
    (store / "meta").symlink_to(tmp_path / "elsewhere")
    assert invoke("rm", store).exit_code == 1 and invoke("verify", store).exit_code == 0


@pytest.mark.parametrize("name", [".work-notes", ".work-clean"])
def test_a_folder_is_not_ours_for_being_named_like_a_draft(build, name):
    mine = build().parent / name / "store/thesis.tex"
    mine.parent.mkdir(parents=True)
    mine.touch()
    assert invoke("rm", mine.parents[1]).exit_code == 1
    build("shot", 0.5)
    assert mine.exists() and ".work-notes" not in invoke("ls").stderr


def test_rm_deletes_a_stopped_build(build, tmp_path, monkeypatch):
    monkeypatch.setattr("noisydt.pipeline.drafts.Draft.publish", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        build(source="sample", steps=100)
    (work,) = tmp_path.glob("stores/*/*/.work-clean")
    assert invoke("rm", work).exit_code == 0 and not list(tmp_path.glob("stores/*"))


def test_ls_info_and_preview(build, source, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ada\x1b[2J")
    store = build("speckle", 0.6)
    (store.parent / "broken.zarr").mkdir()
    listed = invoke("ls", "--json")
    clean, noisy = json.loads(listed.stdout)
    assert (clean["noise"], noisy["noise"], noisy["ratio"], noisy["steps"]) == (
        "clean",
        "speckle",
        0.6,
        1500,
    )
    assert noisy["source"].startswith(str(source)) and "broken.zarr" in listed.stderr
    on_disk = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
    assert noisy["bytes"] == on_disk - (store / "zarr.json").stat().st_size
    assert r"ada\x1b[2J" in invoke("ls").stdout and "1,500" in invoke("ls").stdout

    facts, returns = (
        json.loads(invoke("info", store, "--json").stdout),
        arrays(store)["meta/returns"],
    )
    assert facts["clipped_returns"]["mean"] == pytest.approx(returns.mean())
    assert (facts["clipped_returns"]["max"], facts["noisy_steps"]) == (returns.max(), 900)
    assert made(*shlex.split(facts["command"])[1:]) == store
    assert "source fingerprint" in invoke("info", store).stdout
    assert Image.open(made("preview", store)).size == (1200, 840)
