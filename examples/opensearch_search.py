"""Index a few passages for two shops in OpenSearch, and search one shop's.

    python examples/opensearch_search.py http://localhost:9200

It makes an index of its own, and deletes it at the end.
"""

import sys
import uuid

from opensearchpy import OpenSearch, helpers

from fanfuse import Fanout
from fanfuse.stores import OpenSearchKeyword

DOCUMENTS = [
    {"tenant": "north", "title": "Returns", "text": "Return an unused shade within 30 days."},
    {"tenant": "north", "title": "Delivery", "text": "Delivery of a shade takes three working days."},
    {"tenant": "north", "title": "Bulbs", "text": "Paper shades take LED bulbs of up to 9 W."},
    {"tenant": "south", "title": "Returns", "text": "Return an unused shade within 14 days."},
]
FIELDS = {"tenant": {"type": "keyword"}, "title": {"type": "text"}, "text": {"type": "text"}}

client = OpenSearch(sys.argv[1], pool_maxsize=64, timeout=60)
index = f"fanfuse-example-{uuid.uuid4().hex}"
client.indices.create(
    index=index, body={"settings": {"number_of_shards": 3}, "mappings": {"properties": FIELDS}}
)
try:
    helpers.bulk(client, DOCUMENTS, index=index, refresh=True)
    keyword = OpenSearchKeyword(client, index, search_fields=["title^2", "text"])
    fanout = Fanout(keyword, mode="fast")  # with an LLM: Fanout(keyword, llm)
    result = fanout.retrieve("Can I return a shade?", where={"tenant": "north"})
    print(result.explain())
finally:
    client.indices.delete(index=index)
