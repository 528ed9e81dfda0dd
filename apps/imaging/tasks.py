from apps.imaging import services
from apps.jobs.handlers import Context, job, periodic
from apps.jobs.models import Queue

periodic(services.read_settled)


@job("imaging.read", Queue.CPU, "Read a CT and its structures", optional=True)
def read(context: Context, structure_set: int) -> None:
    from apps.imaging.assembly import assemble

    assemble(structure_set)
