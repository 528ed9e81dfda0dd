from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path

from apps.accounts import views
from apps.core.access import Can, requires

# Open to all, so that it also works on a page whose session has ended.
logout = login_not_required(requires(Can.OWN_ACCOUNT)(LogoutView.as_view()))

app_name = "accounts"
urlpatterns = [
    path("login/", LoginView.as_view(template_name="accounts/login.html"), name="login"),
    path("logout/", logout, name="logout"),
    path("password/", views.password, name="password"),
    path("people/", views.user_list, name="list"),
    path("people/add/", views.user_edit, name="add"),
    path("people/<int:pk>/", views.user_edit, name="edit"),
    path("people/<int:pk>/unlock/", views.unlock, name="unlock"),
]
