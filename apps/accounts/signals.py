from django.dispatch import Signal

# user, actor, reason. The person was switched off or has a new password: what they held before must stop working.
access_ended = Signal()
