"""Sorting the files of one input into bundles and plain data. A damaged bundle costs only itself.

An error's message speaks of the input as "it". The caller says which input that is.
"""

import posixpath
from collections import defaultdict
from dataclasses import dataclass, field

from cardrun.base.errors import Unavailable
from cardrun.coverage_data.measurements import Measurements
from cardrun.model.codec import loads
from cardrun.model.manifests import BUNDLE_FILE, BUNDLE_MANIFEST, BUNDLE_RESULT, Bundle
from cardrun.model.results import JobResult, Status


@dataclass
class Dataset:
    """One bundle of an input, or all of its plain coverage.py data."""

    measurements: Measurements | None = None
    bundle: Bundle | None = None
    result: JobResult | None = None
    # The end of each log, by its path in the bundle.
    logs: dict[str, str] = field(default_factory=dict)
    # Why none of its data counts, and where in the input the damaged bundle is.
    error: str = ""
    path: str = ""


@dataclass
class FoundFiles:
    """What has been read from an input. A path goes through any archives that hold its file."""

    # The data and the logs of bundles, and the text of their two records, each by its folder.
    bundles: dict[str, Dataset] = field(default_factory=lambda: defaultdict(Dataset))
    manifests: dict[str, bytes] = field(default_factory=dict)
    results: dict[str, bytes] = field(default_factory=dict)
    folders_with_packed_bundle: set[str] = field(default_factory=set)
    # The error for each archive inside the input that could not be read, by its path.
    damaged_archives: dict[str, str] = field(default_factory=dict)

    plain: Dataset = field(default_factory=Dataset)
    plain_files: list[str] = field(default_factory=list)

    def datasets(self) -> list[Dataset]:
        """Raises if the input holds nothing, or if it is damaged and holds no bundle."""
        self._note_hollow_bundles()
        datasets = self._bundles()
        datasets += [self._damaged_archive(path) for path in self.damaged_archives]
        datasets.sort(key=lambda dataset: dataset.path)

        # The data that was read before the damage showed cannot be taken out again.
        if not self.plain.error and any(map(self._is_in_damaged_archive, self.plain_files)):
            self.plain.error = "some of its plain data is in a damaged archive"
        if self.plain.measurements or self.plain.error:
            datasets.append(self.plain)

        datasets += self._jobs_without_bundle()
        if not datasets:
            raise Unavailable("it holds no coverage data file")
        if not any(dataset.result for dataset in datasets):
            for dataset in datasets:
                if dataset.error:
                    raise Unavailable(dataset.error)

        return datasets

    def _note_hollow_bundles(self) -> None:
        """Damage may leave a job's bundle a valid archive, of something else."""
        for folder in sorted(self.folders_with_packed_bundle):
            path = posixpath.join(folder, BUNDLE_FILE)
            if path not in self.manifests and self._result_in(folder):
                self.damaged_archives.setdefault(path, f"{path} lacks {BUNDLE_MANIFEST}")

    def _bundles(self) -> list[Dataset]:
        bundles = []
        for folder in dict.fromkeys([*self.manifests, *self.bundles]):
            dataset = self.bundles[folder]
            if self._is_in_damaged_archive(folder) or not self._is_bundle(folder, dataset):
                continue

            dataset.path = folder
            try:
                self._read_records(folder, dataset)
            except Unavailable as error:
                dataset.error = str(error)
                dataset.result = dataset.result or self._result_beside(folder)

            # A job may end in an error after it has packed its bundle, as when the upload fails.
            if dataset.result and dataset.result.status is not Status.ERROR:
                dataset.result = self._error_beside(folder) or dataset.result
            bundles.append(dataset)
        return bundles

    def _is_bundle(self, folder: str, dataset: Dataset) -> bool:
        if folder in self.manifests:
            return True
        if folder in self.folders_with_packed_bundle:
            return False  # This is a job's folder, whose packed bundle holds the same data.
        return bool(dataset.measurements or dataset.error)

    def _read_records(self, folder: str, dataset: Dataset) -> None:
        if folder in self.results:
            dataset.result = loads(JobResult, self.results[folder], f"its {BUNDLE_RESULT}")
        if folder not in self.manifests or folder not in self.results:
            raise Unavailable(f"a bundle in it lacks {BUNDLE_MANIFEST} or {BUNDLE_RESULT}")

        name = posixpath.join(folder, BUNDLE_MANIFEST)
        dataset.bundle = loads(Bundle, self.manifests[folder], name)

    def _damaged_archive(self, path: str) -> Dataset:
        dataset = Dataset(error=self.damaged_archives[path], path=path)
        dataset.result = self._result_beside(path)
        if dataset.result:
            dataset.logs = self.bundles[posixpath.dirname(path)].logs
        return dataset

    def _jobs_without_bundle(self) -> list[Dataset]:
        """A build, or a job that was killed or could not get its source, leaves only its result."""
        datasets = []
        for folder in self.results:
            has_bundle = folder in self.manifests or folder in self.folders_with_packed_bundle
            if has_bundle or self.bundles[folder].error or self._is_in_damaged_archive(folder):
                continue

            result = self._result_in(folder)
            if result and result.status is not Status.PASSED and not result.spans:
                datasets.append(Dataset(result=result))
        return datasets

    def _result_beside(self, bundle_path: str) -> JobResult | None:
        """A job's folder has a copy of the result beside the packed bundle."""
        folder, name = posixpath.split(bundle_path)
        return self._result_in(folder) if name == BUNDLE_FILE else None

    def _error_beside(self, bundle_path: str) -> JobResult | None:
        result = self._result_beside(bundle_path)
        return result if result and result.status is Status.ERROR else None

    def _result_in(self, folder: str) -> JobResult | None:
        try:
            return loads(JobResult, self.results.get(folder, b""), BUNDLE_RESULT)
        except Unavailable:
            return None  # Other programs use this name too.

    def _is_in_damaged_archive(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{archive}/") for archive in self.damaged_archives)
