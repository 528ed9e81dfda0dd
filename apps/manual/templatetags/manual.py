from django import template
from django.http import HttpRequest

from apps.manual.pages import help_for

register = template.Library()


@register.simple_tag
def help_url(request: HttpRequest) -> str:
    """The place in the manual that explains the page being shown."""
    return help_for(request.resolver_match.view_name if request.resolver_match else "")
