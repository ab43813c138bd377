"""The application's weight: models, and as many small objects as `BENCH_PRODUCTS` says."""

import os

from django.db import models

from .notes import note

for number in range(200):
    fields = {f"field{n}": models.CharField(max_length=80) for n in range(10)}
    type(f"Table{number}", (models.Model,), {"__module__": __name__, **fields})

PRODUCTS = [
    {"id": n, "name": f"product {n}", "description": f"{n:0200}", "tags": [f"tag {n}"]}
    for n in range(int(os.environ["BENCH_PRODUCTS"]))
]
note("imported")
