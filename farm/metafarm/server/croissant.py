"""A dataset's description in Croissant 1.0, MLCommons' JSON-LD format."""

from typing import Any

import pyarrow as pa

from metafarm.server.encoding import is_list
from metafarm.server.shards import DatasetView

PARQUET = "application/x-parquet"
_TERMS = """citeAs column extract field fileProperty fileObject fileSet format includes
isLiveDataset jsonPath key md5 parentField path recordSet references regex repeated replace
samplingRate separator source subField transform equivalentProperty"""
CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
} | {term: f"cr:{term}" for term in _TERMS.split()}


def croissant(view: DatasetView, url: str, content_url: str) -> dict[str, Any]:
    """Describe a dataset whose page is at `url`.

    `content_url` gives this snapshot as one Parquet file, since mlcroissant cannot join several.
    """
    study = view.study
    file = {"@type": "cr:FileObject", "@id": "parquet", "name": "parquet"}
    rows = {"@type": "cr:RecordSet", "@id": "rows", "name": "rows", "key": {"@id": "rows/id"}}
    description = study.spec.description or f"Simulations of the metasurface study {study.name}."
    return {
        "@context": CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": str(view.folder),
        "description": " ".join([description, *view.metadata["conventions"].values()]),
        "url": url,
        "identifier": view.snapshot,
        "version": f"1.{len(view.shards)}.0",  # each shard adds rows, and changes none
        "isLiveDataset": True,  # it may grow, and its file is made on request, with no hash
        "keywords": ["metasurface", "electromagnetic simulation", study.name],
        "distribution": [file | {"contentUrl": content_url, "encodingFormat": PARQUET}],
        "recordSet": [rows | {"field": [_field(field) for field in view.schema]}],
    }


def _field(field: pa.Field) -> dict[str, Any]:
    return {
        "@type": "cr:Field",
        "@id": f"rows/{field.name}",
        "name": field.name,
        "dataType": "sc:Text" if field.type == pa.string() else "sc:Float",
        "source": {"fileObject": {"@id": "parquet"}, "extract": {"column": field.name}},
    } | ({"repeated": True} if is_list(field.type) else {})
