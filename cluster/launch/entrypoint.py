"""Where a command starts, and outputs that would be lost. A Ray job starts in a folder of Ray's choosing."""

import os

from facereduce.cluster.core.errors import FacereduceError

FOLDER_VARIABLE = "FACEREDUCE_SUBMITTED_FROM"


def enter_submitters_folder() -> None:
    if os.path.isdir(os.environ.get(FOLDER_VARIABLE, "")):
        os.chdir(os.environ.pop(FOLDER_VARIABLE))


def refuse_vanishing_output(output: str) -> None:
    in_rays_folder = FOLDER_VARIABLE in os.environ or "/runtime_resources/working_dir_files/" in os.getcwd()
    if in_rays_folder and "://" not in output and not os.path.isabs(output):
        raise FacereduceError(f"{output} would be in the job's temporary folder. Give an absolute path or a URI.")


def refuse_dash(output: str) -> str:
    if output in ("-", "/dev/stdout"):
        raise FacereduceError(
            f"the output cannot be {output}. Give a file or a folder, and print it with `facereduce cat OUTPUT`."
        )
    return output
