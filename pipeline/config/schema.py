"""The JSON Schema of a config file, for editors."""

import json

from pipeline.config.experiment import Experiment


def schema_text() -> str:
    schema = Experiment.model_json_schema()
    # The loader takes these from the file's name and from its neighbours.
    schema["required"].remove("name")
    del schema["$defs"]["PythonFunction"]["properties"]["files"]
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(header | schema | {"title": "A genicon config"}, indent=1, ensure_ascii=False) + "\n"
