from django.db import IntegrityError, transaction
from django.http import HttpRequest, JsonResponse

from .models import Reader
from .tasks import count_readers, welcome


def sign_up(request: HttpRequest) -> JsonResponse:
    reader = Reader(email=request.POST["email"])
    try:
        # The job and the row commit together, so their order does not matter.
        with transaction.atomic():
            job = welcome.enqueue(reader=reader.pk)
            reader.save()
    except IntegrityError:
        return JsonResponse({"error": "already signed up"}, status=409)
    return JsonResponse({"job": job}, status=201)


async def start_count(request: HttpRequest) -> JsonResponse:
    result = await count_readers.aenqueue(request.POST["domain"])
    return JsonResponse({"id": result.id}, status=202)


def count(request: HttpRequest, id: str) -> JsonResponse:
    result = count_readers.get_result(id)
    return JsonResponse({"readers": result.return_value if result.is_finished else None})
