"""The text of a passage goes nowhere that its owner has not sent it."""

import json

import pytest
from langchain_classic.retrievers import EnsembleRetriever, MergerRetriever
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.runnables import RunnableLambda
from langchain_core.vectorstores import InMemoryVectorStore

from fanfuse import Answerer, Fanout, Passage
from fanfuse.langchain import FanoutRetriever, record_retrievals
from tests.conformance.langchain_stores import HashedEmbeddings
from tests.langchain_adapter.fakes import Planner, StaticRetriever

SECRET = "Zanzibar acquisition salary 184000 Quillfeather merger"
QUESTION = "Which salary do the Board minutes plan?"
DOCUMENTS = [
    Document(f"{SECRET} {SECRET}. See the Payroll Handbook.", metadata={"title": "Board minutes"}),
    Document("Wages are paid monthly.", metadata={"title": "Payroll Handbook"}),
    *(Document(f"Office notice {number} about room{number}") for number in range(12)),
]


def build_private_store():
    return InMemoryVectorStore.from_documents(DOCUMENTS, HashedEmbeddings())


def quotes_secret(text):
    return any(word in text.lower() for word in ("zanzibar", "quillfeather", "184000", "acquisition"))


def test_single_store_gets_feedback_queries():
    result = Fanout(build_private_store(), Planner(lines=["planned salary"]), mode="full").retrieve(QUESTION)
    assert any(quotes_secret(query.text) for query in result.queries)


@pytest.mark.parametrize(
    "compose",
    [
        lambda private, web: EnsembleRetriever(retrievers=[private, web]),
        lambda private, web: MergerRetriever(retrievers=[private, web]),
        lambda private, web: RunnableLambda(lambda query: private.invoke(query) + web.invoke(query)),
    ],
)
def test_no_passage_text_reaches_another_store_inside_one_retriever(compose, invoke):
    web = StaticRetriever(documents=[])
    retriever = FanoutRetriever(
        retrievers=compose(build_private_store().as_retriever(), web),
        llm=Planner(lines=["planned salary"]),
        mode="full",
    )
    assert any(quotes_secret(document.page_content) for document in invoke(retriever, QUESTION))
    assert web.calls
    assert not any(quotes_secret(query) for query, _ in web.calls)


@pytest.mark.parametrize("fails_on_feedback", [False, True])
def test_details_of_other_documents_hold_no_passage_text(fails_on_feedback, invoke):
    def search(query, k):
        if fails_on_feedback and quotes_secret(query):
            raise ValueError(f"cannot search {query}")
        return [Passage(document.page_content, metadata=document.metadata) for document in DOCUMENTS]

    with record_retrievals() as retrievals:
        documents = invoke(
            FanoutRetriever(retrievers=search, llm=Planner(lines=["planned salary"]), mode="full"), QUESTION
        )
    [retrieval] = retrievals
    internal_texts = [
        *map(str, retrieval.failures),
        *(vote.query for hit in retrieval.hits for vote in hit.votes),
    ]
    assert any(map(quotes_secret, internal_texts))
    assert not quotes_secret(json.dumps([document.metadata for document in documents]))
    assert QUESTION in [vote["query"] for vote in documents[0].metadata["fanfuse"]["votes"]]


class RedactingCompressor(BaseDocumentCompressor):
    def compress_documents(self, documents, query, callbacks=None):
        return [
            d.model_copy(update={"page_content": d.page_content.replace("184000", "[hidden]")})
            for d in documents
        ]


def test_redacted_text_replaces_the_original_in_documents_and_prompts(invoke):
    llm = Planner(lines=["It is hidden [1]."])
    retriever = FanoutRetriever(
        retrievers=StaticRetriever(documents=DOCUMENTS), mode="fast", reranker=RedactingCompressor()
    )
    documents = invoke(retriever, QUESTION)
    Answerer(retriever, llm).answer(QUESTION)
    for text in (str([document.model_dump() for document in documents]), str(llm.prompts)):
        assert "salary [hidden]" in text
        assert "184000" not in text
    assert "184000" in DOCUMENTS[0].page_content
