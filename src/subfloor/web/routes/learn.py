"""The Learn view."""

from subfloor.features.lessons.catalogue import course
from subfloor.operations.lesson_checks import mark, steppable
from subfloor.web.routes import Job

ROUTES = [
    Job("/api/lessons", course),
    Job("/api/lesson/check", mark, seconds=120, command="call"),
    Job("/api/lesson/program", steppable),
]
