from apps.intake.forms import FolderForm
from apps.machines.forms import ClinicForm, MachineForm


class FirstClinicForm(ClinicForm):
    class Meta(ClinicForm.Meta):
        fields = ["name", "time_zone", "nightly_at"]


class FirstMachineForm(MachineForm):
    class Meta(MachineForm.Meta):
        fields = ["name", "mlc", "working_days"]


class FirstFolderForm(FolderForm):
    class Meta(FolderForm.Meta):
        fields = ["path"]
        labels = {"path": "Log folder"}
