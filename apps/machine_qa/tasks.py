from apps.jobs.handlers import Context, job, periodic
from apps.jobs.models import Queue
from apps.machine_qa import holds
from apps.machine_qa.kinds import GUARDING_KINDS
from apps.machine_qa.services import images
from apps.machines.models import Machine


@job(images.ANALYSE_JOB, Queue.DOSE, "Analyse the images of machine tests")
def analyse(context: Context, machine_id: int) -> None:
    """On the queue with the low priority, so that the night's logs never wait for it."""
    from apps.machine_qa.analysis import analyse_new_images

    met = analyse_new_images(Machine.objects.get(pk=machine_id), context.report)
    holds.tell_the_worklist(anyway=not met.isdisjoint(GUARDING_KINDS))


@job(images.SORT_JOB, Queue.CPU, "Sort test images by their plan")
def sort_again(context: Context, plan_uid: str) -> None:
    images.sort_again(plan_uid)


periodic(holds.tell_the_worklist)
