"""A study's durable state in its folder: `stages/` for what is made once, `checkpoints/` for rounds."""

from collections.abc import Callable, Iterator
from pathlib import Path

from fedward.protocol.progress import StudyStopped
from fedward.server.state import RoundRecord, RunState
from fedward.storage import packing
from fedward.storage.packing import Arrays, under_prefix, with_prefix

_PARTS = ("weights", "best_weights", "moments")


class RoundCheckpoint(packing.Stored):
    inputs: str  # the digests of the frozen weights and the pool that it was trained with
    best_round: int
    history: tuple[RoundRecord, ...]


class Checkpoints:
    def __init__(self, study_folder: Path) -> None:
        self.folder, self._stages = study_folder / "checkpoints", study_folder / "stages"
        for leftover in [*self.folder.glob(".*.partial"), *self._stages.glob(".*.partial")]:
            leftover.unlink()

    def once[R: packing.Stored](self, name: str, kind: type[R], make: Callable[[], R], *, key: str) -> R:
        """The stored result of a stage, which is run only if that is missing, damaged or for another key."""
        path = self._stages / f"{name}-{key[:16]}.checkpoint"
        for outdated in set(self._stages.glob(f"{name}-*.checkpoint")) - {path}:
            outdated.unlink()
        return packing.load_or_make(path, kind, make)

    def run_rounds(
        self, run_round: Callable[[RunState], RunState], first: Arrays, *, total: int, inputs: str
    ) -> Iterator[RunState]:
        """The last saved state, and then each later one once it is saved."""
        state = self.latest(first, inputs=inputs)
        yield state
        while state.round < total:
            state = run_round(state)
            self.save(state, inputs=inputs)
            yield state

    def history(self) -> tuple[RoundRecord, ...]:
        records = (packing.load(path, RoundCheckpoint) for path in reversed(self._rounds()))
        return next((record.history for record in records if record), ())

    def save(self, state: RunState, *, inputs: str) -> None:
        """The round before is kept too, so a damaged file costs one round."""
        arrays = {k: v for part in _PARTS for k, v in with_prefix(part, getattr(state, part)).items()}
        record = RoundCheckpoint(
            inputs=inputs, best_round=state.best_round, history=state.history, arrays=arrays
        )
        packing.save(self._path(state.round), record)
        for path in set(self._rounds()) - {self._path(state.round), self._path(state.round - 1)}:
            path.unlink()

    def latest(self, first: Arrays, *, inputs: str) -> RunState:
        """The state after the last whole round, or before any with the `first` weights."""
        for path in reversed(self._rounds()):
            if record := packing.load(path, RoundCheckpoint):
                if record.inputs != inputs:
                    raise StudyStopped(
                        "failed",
                        f"The first weights or the pool in {self._stages} were lost, and came out differently "
                        "when made again. Restore that folder from a backup, or start a new study.",
                    )
                parts = {part: under_prefix(part, record.arrays) for part in _PARTS}
                return RunState(best_round=record.best_round, history=record.history, **parts)
        return RunState(first, best_weights=first)

    def _path(self, round_number: int) -> Path:
        return self.folder / f"round-{round_number:06d}.checkpoint"

    def _rounds(self) -> list[Path]:
        return sorted(self.folder.glob("round-*.checkpoint"))
