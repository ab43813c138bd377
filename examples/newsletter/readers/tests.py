from django.core import mail
from django.test import TestCase
from pgrondo.django.testing import drain, enqueued

from .models import Reader
from .tasks import send_to_all


class ReaderTests(TestCase):
    def test_a_reader_is_welcomed_and_later_gets_tips(self):
        self.client.post("/readers/", {"email": "ada@example.com"})
        drain()
        self.assertEqual([each.subject for each in mail.outbox], ["Welcome"])
        drain(skip_delays=True)
        self.assertEqual([each.subject for each in mail.outbox], ["Welcome", "Three tips"])

    def test_a_second_sign_up_leaves_no_job(self):
        for status in (201, 409):
            answer = self.client.post("/readers/", {"email": "ada@example.com"})
            self.assertEqual(answer.status_code, status)
        self.assertEqual([job.kind for job in enqueued(queue="mail")], ["readers.tasks.welcome"])

    def test_every_reader_gets_the_issue(self):
        Reader.objects.bulk_create(Reader(email=f"{n}@example.com") for n in range(3))
        send_to_all.enqueue()
        drain()
        self.assertEqual(len(mail.outbox), 3)

    def test_readers_are_counted_in_the_background(self):
        Reader.objects.create(email="ada@example.com")
        id = self.client.post("/counts/", {"domain": "example.com"}).json()["id"]
        self.assertEqual(self.client.get(f"/counts/{id}/").json(), {"readers": None})
        drain()
        self.assertEqual(self.client.get(f"/counts/{id}/").json(), {"readers": 1})
