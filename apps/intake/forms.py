from pathlib import PurePosixPath
from typing import Any

from django import forms

from apps.core.forms import FilesField, ProseField
from apps.intake import selectors
from apps.intake.models import Folder
from apps.intake.sorting import MAX_FILE_BYTES, TOO_LARGE
from apps.machines.models import Machine
from ml_engine.formats import group_log_files
from ml_engine.formats.packing import decompressed_name


class FolderForm(forms.ModelForm):
    class Meta:
        model = Folder
        fields = ["path", "machine", "watched"]

    def clean_path(self) -> str:
        path = PurePosixPath(self.cleaned_data["path"])
        if not path.is_absolute() or path == path.parent:
            raise forms.ValidationError(
                "Give the whole path, such as /mnt/linac1/logs. Mount a Windows share first."
            )
        return str(path)


class FolderChangeForm(FolderForm):
    LEAVE = "leave"

    stored_logs = forms.ChoiceField(
        label="The logs already read from it",
        required=False,
        widget=forms.RadioSelect,
        help_text="Choose when you change the machine.",
    )
    reason = ProseField(
        required=False, help_text="Needed to change the path or the machine, or to stop reading."
    )

    def __init__(self, *args: Any, may_move: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        counts = selectors.logs_by_machine(self.instance)
        self.sources = {str(machine.pk): machine for machine in counts}
        moves = [
            (
                str(machine.pk),
                f"Move the {count:,} under {machine} to the machine above, and check them again",
            )
            for machine, count in counts.items()
        ]
        offered = [*moves, (self.LEAVE, "Leave them where they are")]
        if not may_move:  # other limits can change their verdicts
            offered = [
                (self.LEAVE, "Leave them for now. A physicist can move them from a delivered field's page.")
            ]
        self.fields["stored_logs"].choices = offered  # type: ignore[attr-defined]
        if not moves:
            del self.fields["stored_logs"]

    @property
    def move_logs_from(self) -> Machine | None:
        return self.sources.get(self.cleaned_data.get("stored_logs", ""))

    def clean(self) -> dict[str, Any]:
        data, changed = self.cleaned_data, set(self.changed_data)
        if "machine" in changed and self.sources and not data.get("stored_logs"):
            self.add_error("stored_logs", "Say what becomes of these logs.")
        if self.move_logs_from and data.get("machine") in (None, self.move_logs_from):
            self.add_error("machine", "Choose the machine that the logs are to move to.")
        is_stopped = "watched" in changed and not data.get("watched")
        if (changed & {"path", "machine"} or is_stopped or self.move_logs_from) and not data.get("reason"):
            self.add_error("reason", "Give the reason for this change.")
        return data


class UploadForm(forms.Form):
    uploads = FilesField(
        label="Files",
        allow_empty_file=True,
        help_text="Linac logs with their sidecars or partners, DICOM files, Machine Performance Checks and "
        "water-tank scans, plain, gzipped or zipped: up to 1,000 at once.",
    )
    machine = forms.ModelChoiceField(
        Machine.objects.all(),
        required=False,
        help_text="Needed for logs, and for test images that name no linac.",
    )

    def clean_uploads(self) -> list[Any]:
        if large := next((file for file in self.cleaned_data["uploads"] if file.size > MAX_FILE_BYTES), None):
            raise forms.ValidationError(f"{large.name}: {TOO_LARGE}.")
        return self.cleaned_data["uploads"]

    def clean(self) -> dict[str, Any]:
        if group_log_files(
            decompressed_name(file.name) for file in self.cleaned_data.get("uploads", [])
        ) and not self.cleaned_data.get("machine"):
            self.add_error("machine", "Choose the machine that these logs came from.")
        return self.cleaned_data


class DismissForm(forms.Form):
    reason = ProseField(label="Why it can be left out")
    alike = forms.BooleanField(required=False)
