from django import forms

from apps.receiver.models import Listener, Sender


class ListenerForm(forms.ModelForm):
    class Meta:
        model = Listener
        fields = ["enabled", "ae_title", "address", "port"]


class SenderForm(forms.ModelForm):
    class Meta:
        model = Sender
        fields = ["name", "ae_title", "address", "allowed"]
