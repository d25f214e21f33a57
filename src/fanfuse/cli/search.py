"""`fanfuse search`: lists the passages for one question, with no answer."""

from argparse import ArgumentParser, Namespace

from fanfuse.cli import options
from fanfuse.limits import validate_question


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("question", metavar="QUESTION", help="the question or keywords, in quotes")
    options.add_path_arguments(parser)
    options.add_explain_argument(parser)
    options.add_json_argument(parser)
    options.add_retrieval_arguments(parser, default_mode="full with --model, else fast")
    options.add_corpus_arguments(parser)
    options.add_model_arguments(parser)


def run(args: Namespace) -> int:
    from fanfuse.cli import components
    from fanfuse.cli.retrieval_output import show_failures, show_retrieval
    from fanfuse.cli.terminal import Terminal

    question = validate_question(args.question)
    settings = components.build_settings(args, default_mode="fast" if args.model is None else "full")
    components.validate_model_arguments(args)
    terminal = Terminal()
    index = components.open_files(args.paths, args, terminal)
    llm = None if settings["mode"] == "fast" else components.build_llm(args, terminal)
    if llm is None and args.description:
        terminal.print_warning("--description has no effect without an LLM. Give --model, or --mode full.")
    fanout = components.build_fanout(index, llm, settings, args, terminal)
    if not args.json:
        show_retrieval(fanout.events(question), terminal, explain=args.explain)
        return 0
    retrieval = fanout.retrieve(question)
    show_failures(retrieval, terminal)
    explanation = {"explanation": retrieval.explain()} if args.explain else {}
    terminal.print_json({**retrieval.to_dict(), "skipped_files": index.skipped, **explanation})
    return 0
