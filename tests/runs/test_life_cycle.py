"""Every command that writes a folder survives kills, interrupts, full disks and second writers."""

import errno
import fcntl
import multiprocessing
import os
import resource
import shutil
import signal
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

import curvgraph as cg
import tiny
from curvgraph.runs import commits, result
from curvgraph.runs.journal import Journal
from curvgraph.runs.result import open_result
from curvgraph_cli.main import main
from release import programs

# With `--seed 1`, each of these commands gives a different run.
COMMANDS = programs.COMMANDS | {
    "finetuning": programs.COMMANDS["finetuning"].replace("--max-steps 5", "--max-steps 3"),
    "comparison": "compare a b --figures none",
}
RESUMABLE = [kind for kind in COMMANDS if kind != "comparison"]
KINDS = {cg.profile: "profile", cg.probe: "probes", cg.finetune: "finetuning"}
every_command = pytest.mark.parametrize("kind", COMMANDS)

# A process that is to be killed is forked from one that has the slow imports behind it.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["curvgraph.finetuning.api", "curvgraph.probes.run", "tiny"])


def run(kind, *flags, out="run"):
    return main([*COMMANDS[kind].split(), "--out", out, *flags])


def resume(kind, *flags):
    """Resume the run. A comparison keeps no unfinished work, so it is simply made again."""
    return run(kind, "--resume" if kind in RESUMABLE else "--overwrite", *flags)


def contents(folder):
    """The bytes of the tables and trained weights. Records and checkpoints hold varying times."""
    files = [*Path(folder).rglob("*.csv"), *Path(folder).glob("model/*.safetensors")]
    names = {path: path.relative_to(folder).as_posix() for path in files}
    return {
        name: path.read_bytes()
        for path, name in names.items()
        if not name.startswith(("unfin", "."))
    }


def listing(folder):
    return sorted(path.relative_to(folder) for path in Path(folder).rglob("*"))


def assert_is_unbroken(kind):
    """Assert that `run` equals the run of this kind that was never interrupted."""
    assert contents("run") == contents(f"unbroken-{kind}")
    assert listing("run") == listing(f"unbroken-{kind}")


def error_line(capsys):
    lines = capsys.readouterr().err.splitlines()
    assert lines[-1].startswith("error: ")
    assert "Traceback" not in "".join(lines)
    return lines[-1]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("life-cycle")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        programs.write_inputs()
        for name, attention in (("a", "none"), ("b", "twicing")):
            cg.profile("bert", programs.TEXTS, attention=attention, out=name, figures="none")
        for kind in COMMANDS:
            assert run(kind, out=f"unbroken-{kind}") == 0
            assert run(kind, "--seed", "1", out=f"other-{kind}") == 0
            assert contents(f"other-{kind}") != contents(f"unbroken-{kind}")
    return folder


@pytest.fixture(autouse=True)
def _beside_the_inputs(prepared, tmp_path, monkeypatch):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@contextmanager
def at_each_write(action):
    """Call `action` before every rename, deletion and batch that a command makes in `run`."""
    is_in_action = False

    def watched(original):
        def call(target, *args, **kwargs):
            nonlocal is_in_action
            if not is_in_action and (isinstance(target, Journal) or "run" in Path(target).parts):
                is_in_action = True
                try:
                    action()
                finally:
                    is_in_action = False
            return original(target, *args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in ((os, "replace"), (shutil, "rmtree"), (Journal, "commit")):
            patch.setattr(owner, name, watched(getattr(owner, name)))
        yield


def at_write(number, action):
    """Call `action` before the write with this number, counted from 0."""
    numbers = count()

    def act_if_due():
        if next(numbers) == number:
            action()

    return at_each_write(act_if_due)


@contextmanager
def midway(kind, action):
    """Call `action` once, when part of the work is on disk and part is still to do."""
    owner, name, number = {
        "history": (Journal, "commit", 4),
        "finetuning": (cg.CurvatureTrainer, "_finish_step", 2),
        "comparison": (result, "write_table", 1),
    }.get(kind, (Journal, "commit", 1))
    original = getattr(owner, name)
    numbers = count()

    def call(*args):
        if next(numbers) == number:
            action()
        return original(*args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, call)
        yield


def count_writes(kind):
    numbers = count()
    with at_each_write(lambda: next(numbers)):
        assert run(kind) == 0
    shutil.rmtree("run")
    return next(numbers)


def interrupt():
    raise KeyboardInterrupt


def run_until_killed(folder, kind):
    os.chdir(folder)
    with midway(kind, lambda: os.kill(os.getpid(), signal.SIGKILL)):
        run(kind)


@every_command
def test_a_killed_command_releases_its_lock_and_resumes(kind):
    process = FORKS.Process(target=run_until_killed, args=(Path.cwd(), kind))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert resume(kind) == 0
    assert_is_unbroken(kind)


@every_command
@pytest.mark.parametrize("replaces", [False, True])
def test_a_kill_at_any_write_leaves_the_old_run_or_the_new_one(kind, replaces):
    """A copy of the folder, taken while the command runs, is what a kill would leave."""
    if replaces:
        shutil.copytree(f"other-{kind}", "run")
    flags = ["--overwrite"] if replaces else []
    kills = []
    with at_each_write(lambda: kills.append(shutil.copytree("run", f"killed-{len(kills)}"))):
        assert run(kind, *flags) == 0
    assert_is_unbroken(kind)
    old = contents(f"other-{kind}")
    new = contents("run")
    # Every state must open. A few of them, spread evenly, are resumed too.
    for number, killed in enumerate(kills):
        shutil.rmtree("run")
        shutil.copytree(killed, "run")
        if replaces:
            open_result(killed)
            assert contents(killed) in (old, new)
        has_begun = not replaces or Path(killed, "unfinished").exists()
        if has_begun and (len(kills) - number) % (len(kills) // 8 + 1) == 0:
            assert resume(kind) == 0
            assert_is_unbroken(kind)


@every_command
@pytest.mark.parametrize("share", [0.1, None, 0.9])
def test_an_interrupted_command_resumes(kind, share, capsys):
    if share is None:
        interruption = midway(kind, interrupt)
    else:
        interruption = at_write(int(share * count_writes(kind)), interrupt)
    with interruption:
        assert run(kind) == 130
    if kind in RESUMABLE:
        assert ("--out run --resume" in capsys.readouterr().err) == Path("run").exists()
    assert resume(kind) == 0
    assert_is_unbroken(kind)


@every_command
def test_an_interrupted_overwrite_keeps_the_finished_run(kind):
    shutil.copytree(f"other-{kind}", "run")
    with midway(kind, interrupt):
        assert run(kind, "--overwrite") == 130
    assert contents("run") == contents(f"other-{kind}")
    assert open_result("run").run == open_result(f"other-{kind}").run
    assert resume(kind) == 0
    assert_is_unbroken(kind)


@contextmanager
def files_of_at_most(size):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


@pytest.mark.parametrize("replaces", [False, True])
@pytest.mark.parametrize(
    ("kind", "size"),
    [(kind, 500) for kind in COMMANDS]
    + [(kind, 10_000) for kind in RESUMABLE]
    + [("finetuning", 60_000)],  # The optimizer's state is the first file that is too large.
)
def test_a_full_disk_gives_one_line_and_loses_nothing(kind, size, replaces, capsys):
    if replaces:
        shutil.copytree(f"other-{kind}", "run")
    flags = ["--overwrite"] if replaces else []
    with files_of_at_most(size):
        assert run(kind, *flags) == 1
    assert "free some space" in error_line(capsys)
    if replaces:
        assert contents("run") == contents(f"other-{kind}")
    is_discarded = replaces and not Path("run/unfinished").exists()
    assert (run(kind, "--overwrite") if is_discarded else resume(kind)) == 0
    assert_is_unbroken(kind)


def test_a_checkpoints_weights_that_cannot_be_written_give_one_line(capsys, monkeypatch):
    def save(self, *args, original=cg.CurvatureTrainer._save_checkpoint):
        with files_of_at_most(5_000):
            original(self, *args)

    with monkeypatch.context() as patch:
        patch.setattr(cg.CurvatureTrainer, "_save_checkpoint", save)
        assert run("finetuning") == 1
    assert "pass --resume" in error_line(capsys)
    assert resume("finetuning") == 0
    assert_is_unbroken("finetuning")


@every_command
def test_a_second_writer_is_refused(kind, capsys):
    def second():
        attempts = [[], ["--overwrite"]]
        if kind in RESUMABLE:
            attempts.append(["--resume"])
        for flags in attempts:
            refusals.append((run(kind, *flags), "still running" in error_line(capsys)))

    refusals = []
    with midway(kind, second):
        assert run(kind) == 0
    assert set(refusals) == {(1, True)}
    assert_is_unbroken(kind)


def test_a_run_that_is_being_replaced_is_not_drawn_at_the_same_time(capsys):
    with commits.locked(Path("unbroken-profile")):
        assert main(["plot", "unbroken-profile"]) == 1
    assert "still running" in error_line(capsys)


@every_command
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_works_with_a_note(kind, code, monkeypatch, caplog):
    def unsupported(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    assert run(kind) == 0
    assert "the file system of run has no locks" in caplog.text
    assert_is_unbroken(kind)


@every_command
@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES])
@pytest.mark.parametrize("exists", [False, True])
def test_a_read_only_place_is_named_as_the_cause(kind, code, exists, monkeypatch, capsys):
    """Permissions do not bind root, so the refusal is put into the system calls."""

    def refusing(original):
        def call(path, *args, **kwargs):
            if "run" in Path(path).parts:
                raise OSError(code, os.strerror(code))
            return original(path, *args, **kwargs)

        return call

    if exists:
        Path("run").mkdir()
    for name in ("open", "mkdir"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    assert run(kind) == 1
    line = error_line(capsys)
    assert os.strerror(code) in line
    assert "space" not in line


@every_command
def test_other_files_and_other_kinds_of_run_are_never_written_to(kind, capsys):
    for name in (".lock", ".staging"):
        Path("bert", name).write_text("a user's own")
    for out in ("bert", "unbroken-probes" if kind == "profile" else "unbroken-profile"):
        before = listing(out), contents(out)
        assert run(kind, "--overwrite", out=out) == 1
        assert "not a run of this kind" in error_line(capsys)
        assert (listing(out), contents(out)) == before


class Skip(cg.Variant, name="skip"):
    heads: tuple = (0,)

    def output(self, call, weights):
        output = (weights @ call.values).clone()
        output[:, list(self.heads)] = 0
        return output


@pytest.mark.parametrize("function", KINDS)
def test_a_variant_with_a_tuple_option_resumes(function):
    options = {"out": "run", "figures": "none", "batch_size": 2}
    if function is cg.finetune:
        options["max_steps"] = 3
    with pytest.raises(KeyboardInterrupt), midway(KINDS[function], interrupt):
        function("bert", "texts.csv", attention=Skip(), **options)
    with pytest.raises(cg.CurvgraphError, match="began differently"):
        function("bert", "texts.csv", attention=Skip(heads=(1,)), resume=True, **options)
    function("bert", "texts.csv", attention=Skip(), resume=True, **options)
    assert open_result("run").run["tables"]
    if function is cg.finetune:
        assert cg.Variant.load("run/model").heads == (0,)


@pytest.mark.parametrize("function", KINDS)
def test_images_that_were_replaced_under_their_names_are_refused(function):
    tiny.save_fixed("vit", "vit")
    images = tiny.images(5)
    for k, image in enumerate(images[:4]):
        Path("photos", "ab"[k % 2]).mkdir(parents=True, exist_ok=True)
        image.save(f"photos/{'ab'[k % 2]}/{k}.png")
    options = {"out": "run", "figures": "none", "batch_size": 1}
    if function is cg.finetune:
        options["max_steps"] = 3
    with pytest.raises(KeyboardInterrupt), midway(KINDS[function], interrupt):
        function("vit", "photos", **options)
    images[4].save("photos/a/0.png")
    with pytest.raises(cg.CurvgraphError, match="data has changed"):
        function("vit", "photos", resume=True, **options)
    images[0].save("photos/a/0.png")
    assert function("vit", "photos", resume=True, **options).run["tables"]


@pytest.mark.parametrize("kind", RESUMABLE)
def test_other_weights_under_the_same_name_are_refused(kind, capsys):
    shutil.copytree(f"unbroken-{kind}", "run")
    shutil.copy("steps/checkpoint-2/model.safetensors", "steps/checkpoint-1")
    programs.save_classifier(seed=1)
    assert resume(kind) == 1
    assert "the weights or the processor" in error_line(capsys)
    assert_is_unbroken(kind)


def test_a_manifest_cannot_reach_outside_its_folder():
    manifest = '{"record": "", "moves": {}, "outdated": ["../texts.csv"]}'
    Path("unbroken-profile/.curvgraph-commit.json").write_text(manifest)
    with pytest.raises(cg.CurvgraphError, match="outside its folder"):
        cg.Report.load("unbroken-profile")
    assert Path("texts.csv").exists()
