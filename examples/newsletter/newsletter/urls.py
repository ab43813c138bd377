from django.urls import path
from readers import views

urlpatterns = [
    path("readers/", views.sign_up),
    path("counts/", views.start_count),
    path("counts/<id>/", views.count),
]
