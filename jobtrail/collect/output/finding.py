"""Finds the files of a job that Slurm does not name outright: its steps', its ranks' and the flight recorder's."""

import posixpath
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from jobtrail.collect.output.jobs import BatchJob
from jobtrail.collect.output.path_patterns import WILD, batch_paths, dump_path, matcher, step_paths
from jobtrail.collect.output.reader import Entry, Reader, UnreadableError
from jobtrail.output.file_names import dump_rank, job_by_slurms_name, named_file
from jobtrail.schemas.output import OutputFile
from jobtrail.schemas.patterns import linear

# A file server's clock can be a little behind the controller's.
CLOCK_SLACK_SECONDS = 60
_MAX_FOLDERS, _MAX_DEPTH = 600, 6
_LOG_NAME = linear(r"(?:\.(?:out|err|log|stdout|stderr)|^std(?:out|err)|^rsl\.(?:out|error)\.\d+|^workerlog\.\d+)$")


class Finder:
    def __init__(self, job: BatchJob, reader: Reader) -> None:
        self._job, self._reader = job, reader
        self._since = job.start.timestamp() - CLOCK_SLACK_SECONDS if job.start else 0
        self._names = [str(job.job_id), *([f"{job.array[0]}_{job.array[1]}"] if job.array else [])]
        # The id as a number of its own: not a step's, a task's or a rank's, nor the array's in another task's name.
        # A letter after it makes it part of a size or a hash, as in llama-70b.
        after = r"(?:$|[^\d\pL_]|_\D)" if job.array else r"(?:$|[^\d\pL])"
        self._has_id = linear(rf"(?:^|job|slurm|\D[-_.]|-|\.[oe])0*(?:{'|'.join(self._names)}){after}")

    def named_files(self) -> dict[str, OutputFile]:
        """By path: where the script's own streams go."""
        paths = batch_paths(self._job)
        found = {path: file for wild in paths if WILD in wild for path, file in self._matching(wild)}
        exact = [path for path in paths if WILD not in path or not found]
        return found | {path: OutputFile(path=named_file(path.replace(WILD, "%")).path) for path in exact}

    def other_files(self) -> dict[str, OutputFile]:
        """The steps' own, and those that carry the job's id beside its output or in its working folder."""
        found = {}
        for entry in self._with_id():
            if (rank := dump_rank(entry.path)) is not None:
                found[entry.path] = replace(named_file(entry.path), rank=rank)
            elif _LOG_NAME.search(posixpath.basename(entry.path)):
                found[entry.path] = named_file(entry.path)
        return found | {path: file for wild in step_paths(self._job) for path, file in self._matching(wild)}

    def dumps(self, patterns: Sequence[str]) -> dict[str, OutputFile]:
        """In these patterns, `%t` stands for the rank."""
        found = (pair for pattern in patterns for pair in self._matching(dump_path(pattern, self._job)))
        return {path: replace(file, rank=file.task, task=None) for path, file in found if file.task is not None}

    def _with_id(self) -> Iterator[Entry]:
        places = [*map(posixpath.dirname, batch_paths(self._job)), self._job.work_dir]
        places = [place for place in dict.fromkeys(map(posixpath.normpath, places)) if WILD not in place]
        # All that is in a folder named after the job is the job's.
        folders = deque((place, 1) for place in places if self._is_own(posixpath.basename(place)))
        for entry in (entry for place in places for entry in self._entries(place, self._names)):
            if self._is_own(posixpath.basename(entry.path)):
                folders.append((entry.path, 1)) if entry.is_folder else (yield entry)
        for _ in range(_MAX_FOLDERS):
            if not folders:
                return
            folder, depth = folders.popleft()
            for entry in self._entries(folder, [""]):
                if not entry.is_folder:
                    yield entry
                elif depth < _MAX_DEPTH:
                    folders.append((entry.path, depth + 1))

    def _is_own(self, name: str) -> bool:
        if job := job_by_slurms_name(name):
            return job in self._names or (not self._job.array and job.partition("_")[0] in self._names)
        # A rank, a checkpoint or a seed can have the same number as the job.
        counted = linear(r"(?i)(?:rank|task|epoch|iter|seed|checkpoint|ckpt|node|gpu)[-_.]?\d+").sub("", name)
        return bool(self._has_id.search(counted))

    def _matching(self, wild: str) -> Iterator[tuple[str, OutputFile]]:
        """The files that exist, with the task or the node that a pattern puts in their names."""
        first, *names = wild.split("/")
        found: list[tuple[str, dict[str, str]]] = [(first, {})]
        for place, name in enumerate(names, 1):
            if WILD not in name and place < len(names):
                found = [(f"{path}/{name}", said) for path, said in found]
                continue
            matches, fixed = matcher(name), name.partition(WILD)[0]
            found = [
                (entry.path, said | match.groupdict())
                for path, said in islice(found, _MAX_FOLDERS)
                for entry in self._entries(path or "/", [fixed])
                if entry.is_folder is (place < len(names)) and (match := matches(posixpath.basename(entry.path)))
            ]
        for path, said in found:
            task, node = int(said["task"]) if "task" in said else None, said.get("node", "")
            yield path, OutputFile(path=named_file(path).path, task=task, node=node[:255] * node.isprintable())

    def _entries(self, folder: str, containing: list[str]) -> list[Entry]:
        with suppress(UnreadableError):
            entries = self._reader.entries(self._job.owner, folder, containing)
            return [entry for entry in entries if entry.is_folder or entry.modified >= self._since]
        return []
