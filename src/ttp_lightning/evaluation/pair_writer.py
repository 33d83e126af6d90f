"""Perturbing the images of one generation job, and writing them with their tables."""

import csv
from collections import deque
from collections.abc import Container, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from ttp_lightning.config.schema import GenerateSettings
from ttp_lightning.config.schema.generate import TRANSFERATTACK
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.files import atomic_write
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.core.progress import create_progress_bar
from ttp_lightning.data.batch_reader import BatchReader
from ttp_lightning.data.image_set import Sample
from ttp_lightning.data.labels.targets import get_sample_target
from ttp_lightning.evaluation.batch import build_labels, build_targets, derive_batch_seed
from ttp_lightning.evaluation.generation_plan import GenerationJob, GenerationPlan
from ttp_lightning.storage.output_directory import JobConfig
from ttp_lightning.storage.png_pairs import PAIR_DIRECTORIES, Journal, assign_pair_names, write_pair
from ttp_lightning.storage.transferattack_layout import (
    LABELS_FILE,
    assign_transferattack_names,
    write_labels_file,
)

MANIFEST_FILE = "manifest.csv"
MANIFEST_COLUMNS = ("source", *PAIR_DIRECTORIES, "target", "eps", "max_change", "width", "height")


class PairWriter:
    """Writes the files of one `job` to `directory`, which the caller has locked."""

    def __init__(
        self,
        settings: GenerateSettings,
        plan: GenerationPlan,
        job: GenerationJob,
        hardware: Hardware,
        directory: Path,
    ) -> None:
        self.job, self.hardware, self.directory = job, hardware, directory
        self.images, self.classes, self.seed = plan.images, plan.classes, settings.seed
        self.is_transferattack = settings.layout == TRANSFERATTACK
        assign_names = assign_transferattack_names if self.is_transferattack else assign_pair_names
        self.journal = Journal(directory, assign_names([s.name for s in plan.images.samples]))
        self._create_reader = partial(
            BatchReader,
            size=job.size,
            batch_size=settings.data.batch_size or hardware.inference_batch_size,
            crop=plan.images.resolve_crop("auto"),
        )

    def write_outputs(self, config: JobConfig) -> tuple[int, int]:
        """Write `config`, missing pairs and the tables. Return the total and reused pair counts."""
        images, journal, directory = self.images, self.journal, self.directory
        top_level_names = {
            Path(path).parts[0] for pair in journal.pair_names.values() for path in pair
        }
        table_names = [MANIFEST_FILE, *[LABELS_FILE] * self.is_transferattack]
        config.check_directory(directory, [*sorted(top_level_names), *table_names])
        config.save(directory)
        reusable_names = self._find_reusable_names()
        reused_count, reader = len(reusable_names), self._create_reader(images.samples)
        with create_progress_bar("Writing", len(images), reused_count) as progress_bar:
            for written_count in self._write_pairs(reader, reusable_names):
                progress_bar.update(written_count)
        for name in reader.skipped:
            journal.delete_pair(name)
        if len(reader.skipped) == len(images):
            raise UserError(f"None of the {images} can be read.")
        self._write_tables()
        pair_count = len(images) - len(reader.skipped)
        return pair_count, reused_count

    def _find_reusable_names(self) -> set[str]:
        """Return the names of the images whose stored clean PNG equals what is decoded now."""
        stored = [sample for sample in self.images.samples if self.journal.get_metadata(sample)]
        names: set[str] = set()
        with create_progress_bar("Checking", len(stored), is_visible=bool(stored)) as progress_bar:
            for samples, pixels in self._create_reader(stored):
                for sample, clean_pixels in zip(samples, pixels, strict=True):
                    if self.journal.has_clean_pixels(sample, clean_pixels):
                        names.add(sample.name)
                progress_bar.update(len(samples))
        return names

    def _write_pairs(self, reader: BatchReader, reusable_names: Container[str]) -> Iterator[int]:
        """Write the pairs that are not reusable, and yield each batch's count once it is on disk.

        Batches keep their members, so that a resumed attack draws the same random numbers.
        """
        job, journal, device = self.job, self.journal, self.hardware.device
        positions = (i for i, s in enumerate(reader.samples) if s.name not in reusable_names)
        if not (batch_indices := sorted({position // reader.batch_size for position in positions})):
            return
        perturb = job.load(self.hardware)
        # For each batch that is being written: its samples, their future L∞ distances, their size.
        pending_writes: deque[tuple[dict[int, Future[int]], list[Sample], list[int]]] = deque()

        def finish_oldest_batch() -> int:
            distances, samples, size = pending_writes.popleft()
            journal.add_pairs(
                (samples[row], [distance.result(), *size]) for row, distance in distances.items()
            )
            return len(distances)

        with ThreadPoolExecutor() as pool:
            for index, batch in zip(batch_indices, reader.read_batches(batch_indices), strict=True):
                if batch is None or all(sample.name in reusable_names for sample in batch.samples):
                    continue
                samples, pixels = batch
                labels = build_labels(samples, self.classes).to(device)
                # A generator that names no target ignores the target indices.
                targets = build_targets(samples, job.target).to(device) if job.target else labels
                seed = derive_batch_seed(self.seed, index)
                adversarial = perturb(pixels.to(device), labels, targets, [job.budget], seed)[
                    0
                ].cpu()
                # The pool writes this batch while the next one is perturbed.
                distances = {
                    row: pool.submit(
                        write_pair,
                        journal.get_paths(s.name),
                        adversarial[row],
                        pixels[row],
                        job.budget,
                    )
                    for row, s in enumerate(samples)
                    if s.name not in reusable_names
                }
                pending_writes.append((distances, samples, [pixels.shape[3], pixels.shape[2]]))
                if len(pending_writes) > 1:
                    yield finish_oldest_batch()
            if pending_writes:
                yield finish_oldest_batch()

    def _write_tables(self) -> None:
        job, journal = self.job, self.journal
        entries = [(s, entry) for s in self.images.samples if (entry := journal.get_metadata(s))]
        with (
            atomic_write(self.directory / MANIFEST_FILE) as path,
            path.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
        ):
            writer = csv.writer(file)
            writer.writerow(MANIFEST_COLUMNS)
            for sample, entry in entries:
                target_index = get_sample_target(job.target, sample).index if job.target else ""
                # Each path starts with a directory, so no spreadsheet reads it as a formula.
                paths = [Path(self.images.origin, sample.name), *journal.pair_names[sample.name]]
                writer.writerow([*paths, target_index, job.budget.levels, *entry])
        if self.is_transferattack:
            assert job.target is not None
            samples = [sample for sample, _ in entries]
            names = [journal.pair_names[sample.name][0] for sample in samples]
            labels, targets = (
                build_labels(samples, self.classes),
                build_targets(samples, job.target),
            )
            write_labels_file(
                self.directory, zip(names, labels.tolist(), targets.tolist(), strict=True)
            )
