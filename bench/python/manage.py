"""Django's command line, for the project in shop/."""

from django.core.management import execute_from_command_line

execute_from_command_line()
