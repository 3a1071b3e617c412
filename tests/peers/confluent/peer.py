"""Confluent's Python serializers, as the other party in alo's tests.

    "$ALO_PYTHON" peer.py < request.json

It uses the Kafka in ALO_KAFKA and the schema registry in ALO_REGISTRY. The request is
{"steps": [STEP, ...]}, and the answer is {"results": [RESULT, ...]} with a result for each step.
A step's "op" names a method of `Peer`, and its other fields are that method's arguments. A step
that fails ends the program with status 1 and a traceback on standard error.

Data is plain JSON. Protobuf has its standard JSON form, with the field names of the .proto file.
In Avro a union is its bare value, and what JSON lacks is an object of one field:
{"$bytes": "00ff"}, {"$decimal": "1.50"}, {"$uuid": "..."}, and "$date", "$time" and "$datetime"
in ISO 8601.
"""

import base64
import json
import os
import sys
import sysconfig
import tempfile
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from datetime import time as time_of_day
from decimal import Decimal
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, TypedDict

from attrs import evolve
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka import schema_registry as sr
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from grpc_tools import protoc

PATIENCE = 60.0
MAIN_PROTO = "main.proto"
STRATEGIES = {
    "topic": sr.topic_subject_name_strategy,
    "record": sr.record_subject_name_strategy,
    "topic_record": sr.topic_record_subject_name_strategy,
}
# Tag, type, parser and printer. A datetime is also a date, so it comes first.
AVRO_TAGS: list[tuple[str, type, Callable[[str], Any], Callable[[Any], str]]] = [
    ("$bytes", bytes, bytes.fromhex, bytes.hex),
    ("$decimal", Decimal, Decimal, str),
    ("$uuid", uuid.UUID, uuid.UUID, str),
    ("$datetime", datetime, datetime.fromisoformat, datetime.isoformat),
    ("$date", date, date.fromisoformat, date.isoformat),
    ("$time", time_of_day, time_of_day.fromisoformat, time_of_day.isoformat),
]

Json = Any
Format = Literal["avro", "protobuf", "json"]


class Reference(TypedDict):
    """A registered schema that another one calls `name`."""

    name: str
    subject: str
    version: int


@dataclass(frozen=True)
class Codec:
    """How keys or values are written or read."""

    format: Format | Literal["string"]
    """A "string" is bare UTF-8."""
    schema: str | None = None
    """The text. To read Avro or JSON it is the reader's schema, and may be left out."""
    references: Sequence[Reference] = ()
    """For Avro and JSON."""
    message: str | None = None
    """For Protobuf, a full name such as "shop.Order.Line". The file's first unless given."""
    imports: dict[str, str] = field(default_factory=dict)
    """For Protobuf, the text of each imported file by its path, which is also its subject."""
    strategy: Literal["topic", "record", "topic_record"] = "topic"
    auto_register: bool = True
    """If false, a writer only looks its schema up."""
    client: Literal["aided", "stock", "none"] = "aided"
    """To read Protobuf: the `Registry` below, Confluent's client as it is, or no client."""

    def schema_argument(self) -> sr.Schema | str | None:
        """Bare text where that will do, since only then is a primitive such as "string" taken."""
        if not self.references:
            return self.schema
        return as_schema(self.format, self.schema, self.references)

    def message_class(self) -> Any:
        if self.schema is None:
            raise ValueError("Protobuf needs a schema, to read as well as to write")
        compiled = compile_proto(self.schema, self.imports)
        pool = descriptor_pool.DescriptorPool()
        for file in compiled:
            pool.Add(file)
        main = compiled[-1]
        name = self.message or f"{main.package}.{main.message_type[0].name}".lstrip(".")
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def as_schema(format: str, text: str | None, references: Sequence[Reference]) -> sr.Schema:
    return sr.Schema(text, format.upper(), [sr.SchemaReference(**each) for each in references])


def compile_proto(text: str, imports: dict[str, str]) -> list[descriptor_pb2.FileDescriptorProto]:
    """Gives the descriptors of all that `text` imports, and last its own."""
    with tempfile.TemporaryDirectory() as folder:
        for name, source in {**imports, MAIN_PROTO: text}.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source, encoding="utf-8")
        output = Path(folder, "descriptors")
        # google/protobuf comes with protoc, and google/type with googleapis-common-protos.
        paths = [f"-I{folder}", f"-I{files('grpc_tools') / '_proto'}", f"-I{sysconfig.get_path('purelib')}"]
        if protoc.main(["protoc", *paths, "--include_imports", f"-o{output}", MAIN_PROTO]):
            raise ValueError("protoc refused the schema; its message is above")
        compiled = list(descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file)
    for file in compiled:
        drop_default_json_names(file.message_type)
    return compiled


def drop_default_json_names(messages: Sequence[descriptor_pb2.DescriptorProto]) -> None:
    """Makes descriptors like those in generated modules, which are what applications register."""
    for message in messages:
        for member in message.field:
            first, *rest = member.name.split("_")
            if member.json_name == first + "".join(word[:1].upper() + word[1:] for word in rest):
                member.ClearField("json_name")
        drop_default_json_names(message.nested_type)


def to_avro(data: Json) -> Any:
    """Replaces each tagged object with the value that it stands for."""
    if isinstance(data, list):
        return [to_avro(item) for item in data]
    if not isinstance(data, dict):
        return data
    for tag, _, parse, _ in AVRO_TAGS:
        if data.keys() == {tag}:
            return parse(data[tag])
    return {name: to_avro(item) for name, item in data.items()}


def tagged(value: object) -> Json:
    """The inverse of `to_avro`, for a value that JSON lacks."""
    for tag, kind, _, show in AVRO_TAGS:
        if isinstance(value, kind):
            return {tag: show(value)}
    raise TypeError(f"{value!r} has no JSON form")


class Registry(sr.SchemaRegistryClient):
    """Confluent's client, with the `format=serialized` that Apicurio ignores.

    ProtobufDeserializer asks for that format, and reads only a descriptor in base64. Where the
    registry answers with text, this compiles it, as Confluent's server would have.
    """

    def get_schema(
        self, schema_id: int, subject_name: str | None = None, fmt: str | None = None, *rest: Any
    ) -> sr.Schema:
        schema = super().get_schema(schema_id, subject_name, fmt, *rest)
        return self._serialized(schema) if fmt == "serialized" else schema

    def get_version(
        self, subject_name: str, version: Any = "latest", deleted: bool = False, fmt: str | None = None
    ) -> sr.RegisteredSchema:
        found = super().get_version(subject_name, version, deleted, fmt)
        return found if fmt != "serialized" else evolve(found, schema=self._serialized(found.schema))

    def _serialized(self, schema: sr.Schema) -> sr.Schema:
        # Base64 has no space, and every .proto file that declares something has one.
        if " " not in schema.schema_str:
            return schema
        descriptor = compile_proto(schema.schema_str, self._imports(schema))[-1]
        return evolve(schema, schema_str=base64.b64encode(descriptor.SerializeToString()).decode())

    def _imports(self, schema: sr.Schema) -> dict[str, str]:
        imports: dict[str, str] = {}
        for reference in schema.references or ():
            imported = self.get_version(reference.subject, reference.version).schema
            imports |= {reference.name: imported.schema_str, **self._imports(imported)}
        return imports


class Peer:
    """The steps."""

    def __init__(self, kafka: str, registry: str) -> None:
        self._kafka = {"bootstrap.servers": kafka}
        self._registry = Registry({"url": registry})
        stock = sr.SchemaRegistryClient({"url": registry})
        self._clients = {"aided": self._registry, "stock": stock, "none": None}

    def register(
        self, subject: str, format: Format, schema: str, references: Sequence[Reference] = ()
    ) -> Json:
        """Registers a schema's text as it is. Gives {"id", "version"}."""
        text = as_schema(format, schema, references)
        schema_id = self._registry.register_schema(subject, text)
        return {"id": schema_id, "version": self._registry.lookup_schema(subject, text).version}

    def require(self, subject: str, compatibility: str) -> Json:
        """Sets a subject's compatibility level, such as "BACKWARD"."""
        return self._registry.set_compatibility(subject, compatibility)

    def versions(self, subjects: list[str]) -> Json:
        """Gives how many versions each subject has."""

        def count(subject: str) -> int:
            try:
                return len(self._registry.get_versions(subject))
            except sr.SchemaRegistryError as error:
                if error.http_status_code != 404:
                    raise
                return 0

        return [count(subject) for subject in subjects]

    def produce(self, topic: str, records: list[Json], value: Json, key: Json = None) -> Json:
        """Writes records, each {"key", "value"}, to partition 0 of a topic that exists.

        `key` and `value` are `Codec`s; keys are strings unless given. A key or value that is null
        or left out is null in Kafka. Gives {"key", "value"} for each record, the bytes in hex.
        """
        write_key = self._writer(key, SerializationContext(topic, MessageField.KEY))
        write_value = self._writer(value, SerializationContext(topic, MessageField.VALUE))
        producer = Producer({**self._kafka, "enable.idempotence": True})
        outcomes = []
        written = []
        for record in records:
            parts = {"key": write_key(record.get("key")), "value": write_value(record.get("value"))}
            producer.produce(topic, partition=0, on_delivery=lambda e, _: outcomes.append(e), **parts)
            written.append({name: None if part is None else part.hex() for name, part in parts.items()})
        if producer.flush(PATIENCE):
            raise TimeoutError(f"Kafka did not take the records for {topic}")
        for error in filter(None, outcomes):
            raise KafkaException(error)
        return written

    def consume(self, topic: str, count: int, value: Json, key: Json = None) -> Json:
        """Reads a topic's first `count` records. Gives {"key", "value"} for each.

        `key` and `value` are `Codec`s; keys are strings unless given. Order holds within a partition.
        """
        read_key = self._reader(key, SerializationContext(topic, MessageField.KEY))
        read_value = self._reader(value, SerializationContext(topic, MessageField.VALUE))
        settings = {"group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 50}
        consumer = Consumer({**self._kafka, **settings})
        try:
            metadata = consumer.list_topics(topic, PATIENCE).topics[topic]
            if metadata.error:
                raise KafkaException(metadata.error)
            consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in metadata.partitions])
            deadline = time.monotonic() + PATIENCE
            records: list[Json] = []
            while len(records) < count:
                record = consumer.poll(max(deadline - time.monotonic(), 0))
                if record is None:
                    raise TimeoutError(f"{topic} has {len(records)} records, not {count}")
                if record.error():
                    raise KafkaException(record.error())
                records.append({"key": read_key(record.key()), "value": read_value(record.value())})
            return records
        finally:
            consumer.close()

    def _writer(self, fields: Json, context: SerializationContext) -> Callable[[Json], bytes | None]:
        codec = Codec(**fields or {"format": "string"})
        conf = {
            "subject.name.strategy": STRATEGIES[codec.strategy],
            "auto.register.schemas": codec.auto_register,
        }
        write: Callable[[Json], bytes | None]
        match codec.format:
            case "string":
                write = str.encode
            case "avro":
                avro = AvroSerializer(self._registry, codec.schema_argument(), conf=conf)
                write = lambda data: avro(to_avro(data), context)
            case "json":
                plain = JSONSerializer(codec.schema_argument(), self._registry, conf=conf)
                write = lambda data: plain(data, context)
            case "protobuf":
                message = codec.message_class()
                protobuf = ProtobufSerializer(message, self._registry, conf)
                write = lambda data: protobuf(json_format.ParseDict(data, message()), context)
            case other:
                raise ValueError(f"no format is called {other!r}")
        return lambda data: None if data is None else write(data)

    def _reader(self, fields: Json, context: SerializationContext) -> Callable[[bytes | None], Json]:
        codec = Codec(**fields or {"format": "string"})
        conf = {"subject.name.strategy": STRATEGIES[codec.strategy]}
        read: Callable[[bytes], Json]
        match codec.format:
            case "string":
                read = bytes.decode
            case "avro":
                avro = AvroDeserializer(self._registry, codec.schema_argument(), conf=conf)
                read = lambda data: avro(data, context)
            case "json":
                plain = JSONDeserializer(codec.schema_argument(), None, self._registry, conf)
                read = lambda data: plain(data, context)
            case "protobuf":
                protobuf = ProtobufDeserializer(codec.message_class(), conf, self._clients[codec.client])
                read = lambda data: json_format.MessageToDict(
                    protobuf(data, context), preserving_proto_field_name=True
                )
            case other:
                raise ValueError(f"no format is called {other!r}")
        return lambda data: None if data is None else read(data)


def main() -> None:
    peer = Peer(os.environ["ALO_KAFKA"], os.environ["ALO_REGISTRY"])
    steps: dict[str, Callable[..., Json]] = {
        "register": peer.register,
        "require": peer.require,
        "versions": peer.versions,
        "produce": peer.produce,
        "consume": peer.consume,
    }
    results = []
    for number, step in enumerate(json.load(sys.stdin.buffer)["steps"], 1):
        try:
            results.append(steps[step.pop("op")](**step))
        except Exception as error:
            error.add_note(f"in step {number}")
            raise
    print(json.dumps({"results": results}, default=tagged))


if __name__ == "__main__":
    main()
