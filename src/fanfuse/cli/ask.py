"""`fanfuse ask`: answers one question from files."""

from argparse import ArgumentParser, Namespace

from fanfuse.cli import options
from fanfuse.limits import validate_question


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("question", metavar="QUESTION", help="the question, in quotes")
    options.add_explain_argument(parser)
    options.add_json_argument(parser)
    options.add_answer_arguments(parser)


def run(args: Namespace) -> int:
    # Imported here, so that --help is quick and needs no extra.
    from fanfuse.cli.answer_output import show_answer
    from fanfuse.cli.components import open_answerer
    from fanfuse.cli.retrieval_output import show_failures
    from fanfuse.cli.terminal import Terminal

    question = validate_question(args.question)
    terminal = Terminal()
    answerer, index = open_answerer(args, terminal, question)
    if not args.json:
        show_answer(answerer.events(question), terminal, explain=args.explain)
        return 0
    with terminal.show_spinner("Answering"):
        answer = answerer.answer(question)
    show_failures(answer.retrieval, terminal)
    explanation = {"explanation": answer.retrieval.explain()} if args.explain else {}
    terminal.print_json({**answer.to_dict(), "skipped_files": index.skipped, **explanation})
    return 0
