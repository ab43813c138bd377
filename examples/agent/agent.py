"""An agent that plans, reads its sources side by side, writes an answer and asks for approval."""

import model
import pgrondo

app = pgrondo.App(name="agent")


@app.task(queue="model", cost=500, max_attempts=3)
def read(source: str) -> str:
    try:
        return model.summarize(source)
    except model.TooManyRequests as refusal:
        # The customer's other calls would be refused too, so they all wait.
        raise pgrondo.Snooze(refusal.retry_after, scope="key") from None
    except model.Unreadable as error:
        raise pgrondo.Fatal(str(error)) from None


def write_answer(ctx: pgrondo.Context, notes: list[str], skipped: list[str]) -> str:
    for source in skipped:
        ctx.log(f"skipped {source}", "warn")
    answer = ""
    for token in model.write(notes):
        ctx.emit({"token": token})
        answer += token
    return answer.strip()


@app.task(step_attempts=3)
def research(ctx: pgrondo.Context, customer: str, question: str) -> str | None:
    # After each wait this runs again from the top, so whatever costs or emits is inside a step.
    sources = ctx.step("plan", model.plan, question)
    readers = [read.options(key=customer).job(source=source) for source in sources]
    results = ctx.gather("read", readers, return_exceptions=True)
    notes = [result for result in results if isinstance(result, str)]
    skipped = [s for s, result in zip(sources, results, strict=True) if not isinstance(result, str)]

    answer = ctx.step("write", write_answer, ctx, notes, skipped)
    ctx.step("ask", ctx.emit, {"needs": "approval"})
    try:
        verdict, reviewer = ctx.wait_for_any(["approve", "reject"], timeout="3 days")
    except pgrondo.SignalTimeout:
        return None
    ctx.log(f"{reviewer} chose to {verdict}")
    return answer if verdict == "approve" else None


if __name__ == "__main__":
    app.serve()
