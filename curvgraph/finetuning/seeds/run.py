"""`finetune --seeds`: a whole run for each seed, and then the tables over all of them."""

from dataclasses import replace
from functools import partial
from statistics import fmean

from curvgraph.finetuning import FINETUNING, SEEDED_FINETUNING
from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.finetuning.record import Job
from curvgraph.finetuning.result import FineTuning
from curvgraph.finetuning.run import announce, require_sources_outside, run_finetuning
from curvgraph.finetuning.seeds.record import SeedsPlan, SeedsRecord
from curvgraph.finetuning.seeds.result import SeededFineTuning, folder_of_seed
from curvgraph.finetuning.seeds.tables import join_runs
from curvgraph.notes import Note
from curvgraph.options.recording import recorded_options
from curvgraph.parallel import Processes
from curvgraph.runs.folder import RunFolder, open_run
from curvgraph.runs.records import find_record, is_finished, library_versions, now
from curvgraph.runs.result import commit_result


def run_seeds(options: FinetuneOptions, processes: Processes) -> SeededFineTuning:
    with open_run(SEEDED_FINETUNING, options, processes) as run:
        require_sources_outside(options, run.path)
        job = Job(**recorded_options(options))
        plan = SeedsPlan(created=now(), job=job, notes=[], versions=library_versions("accelerate"))
        run.begin(plan)
        # Finished seeds come first: they refuse changed data or weights before any new one trains.
        finished_seeds = processes.on_first(partial(_finished_seeds, run))
        seeds = list(dict.fromkeys([*finished_seeds, *options.seed_list]))
        runs = {}
        for number, seed in enumerate(seeds, start=1):
            announce(run, f"Seed {seed}, run {number} of {len(seeds)}")
            out = folder_of_seed(run.work, seed)
            of_seed = replace(options, seed=seed, seeds=None, out=out, resume=True, overwrite=False)
            is_first = number == len(finished_seeds) + 1
            runs[seed] = run_finetuning(of_seed, processes, run.path, is_first)
        processes.on_first(partial(_commit, run, plan, dict(sorted(runs.items()))))
        return processes.on_first(partial(SeededFineTuning.load, run.path))


def _finished_seeds(run: RunFolder) -> list[int]:
    folders = SEEDED_FINETUNING.subfolders_in(run.work)
    records = [find_record(folder, FINETUNING) for folder in folders]
    return sorted(record["job"]["seed"] for record in records if record and is_finished(record))


def _commit(run: RunFolder, plan: SeedsPlan, runs: dict[int, FineTuning]) -> None:
    records = [tuned.record for tuned in runs.values()]
    first = records[0]
    targets = [target.target for record in records for target in record.targets]
    record = SeedsRecord.extending(
        plan,
        job=Job.model_validate(plan.job.model_dump() | {"seeds": list(runs)}),
        task=first.task,
        steps=first.steps,
        main_score=first.results.main_score,
        followed_score=first.followed and first.followed.score,
        target=fmean(targets) if targets else None,
        notes=_notes_of(runs),
    )
    seeded = SeededFineTuning(record, join_runs(runs))
    seeded.folder = run.work
    commit_result(seeded, run)


def _notes_of(runs: dict[int, FineTuning]) -> list[Note]:
    """Return one note of each code. It names its seed unless all seeds have the very same."""
    notes: dict[str, Note] = {}
    for seed, tuned in runs.items():
        for note in tuned.record.notes:
            is_shared = all(note in other.record.notes for other in runs.values())
            text = note.text if is_shared else f"With seed {seed}: {note.text}"
            notes.setdefault(note.text if is_shared else note.code, replace(note, text=text))
    return list(notes.values())
