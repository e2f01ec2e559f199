"""Other ways to write a schema, put in the terms of JSON Schema 2020-12."""

from beamchat.chat.search.constraints.schema.keywords import IN_PLACE, Schema

_UNEVALUATED = {"unevaluatedProperties": "additionalProperties", "unevaluatedItems": "items"}


def unwrap(document: Schema) -> Schema:
    """The schema inside OpenAI's `response_format`, or inside its `json_schema`."""
    match document:
        case {"type": "json_schema", "json_schema": dict(wrapper)}:
            return unwrap(wrapper)
        case {"schema": dict(schema), **rest} if set(rest) <= {"name", "description", "strict"}:
            return schema
    return document


def modernize(written: Schema) -> Schema:
    """Translate one schema's own keywords. What is malformed is left for the caller to refuse."""
    schema = dict(written)
    if isinstance(schema.get("items"), list):  # until 2019-09
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.get("additionalItems", True)
    if isinstance(schema.get("dependencies"), dict):  # until draft 7
        for name, needs in schema.pop("dependencies").items():
            keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            if isinstance(others := schema.get(keyword, {}), dict):
                schema[keyword] = others | {name: needs}
    for bound, exclusive in ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)  # draft 4
    if isinstance(schema.get("required"), bool):  # draft 3, where it speaks to the parent
        del schema["required"]
    if (marked := _marked_required(schema)) and isinstance(schema.get("required", []), list):
        schema["required"] = [*schema.get("required", []), *marked]
    match schema:
        case {"discriminator": {"propertyName": str(tag)}} if "if" not in schema:
            # OpenAPI and Pydantic can't read a union without its tag, even one that has a default.
            # Behind a condition, the grammar doesn't see it, and so doesn't move it to the front.
            schema |= {"if": True, "then": {"required": [tag]}}
    if schema.keys().isdisjoint({"$ref", "contains", *IN_PLACE}):  # nothing else evaluates
        for keyword, plain in _UNEVALUATED.items():
            if keyword in schema:
                schema.setdefault(plain, schema.pop(keyword))
    return schema


def _marked_required(schema: Schema) -> list[str]:
    if not isinstance(properties := schema.get("properties"), dict):
        return []
    parts = ((name, part) for name, part in properties.items() if isinstance(part, dict))
    return [name for name, part in parts if part.get("required") is True]
