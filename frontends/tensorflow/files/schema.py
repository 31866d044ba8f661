"""The few parts of TensorFlow's protobuf messages that are read, in a pool of their own."""

from functools import cache

from irgraph.formats.protobuf_reader import Schema

# fmt: off
DATA_TYPES = (
    "invalid", "float", "double", "int32", "uint8", "int16", "int8", "string", "complex64", "int64",
    "bool", "qint8", "quint8", "qint32", "bfloat16", "qint16", "quint16", "uint16", "complex128",
    "half", "resource", "variant", "uint32", "uint64", "float8_e5m2", "float8_e4m3fn",
    "float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e5m2fnuz", "int4", "uint4", "int2", "uint2",
    "float4_e2m1fn",
)
# fmt: on
"""TensorFlow's names for element types, by their number."""

REFERENCE_OFFSET = 100
"""Added to a type's number for a reference to a variable of that type."""

# A map is a repeated key and value.
_MESSAGES = {
    "Dim": "size=1:int64",
    "Shape": "dim=2:Dim* unknown_rank=3:bool",
    # The last two fields are irgraph's: where content that was left in the file lies.
    "Tensor": "dtype=1:DataType tensor_shape=2:Shape tensor_content=4:bytes float_val=5:float* "
    "double_val=6:double* int_val=7:int32* string_val=8:bytes* scomplex_val=9:float* "
    "int64_val=10:int64* dcomplex_val=12:double* "
    "bool_val=11:bool* half_val=13:int32* uint32_val=16:uint32* uint64_val=17:uint64* "
    "content_offset=1000:uint64 content_length=1001:uint64",
    "Named": "name=1:string",
    "List": "s=2:bytes* i=3:int64* f=4:float* b=5:bool* type=6:DataType* shape=7:Shape* "
    "tensor=8:Tensor* func=9:Named*",
    "AttrValue": "list=1:List s=2:bytes i=3:int64 f=4:float b=5:bool type=6:DataType "
    "shape=7:Shape tensor=8:Tensor placeholder=9:string func=10:Named",
    "Attr": "key=1:string value=2:AttrValue",
    "Node": "name=1:string op=2:string input=3:string* attr=5:Attr*",
    "OpDef": "name=1:string input_arg=2:Named* output_arg=3:Named*",
    "Return": "key=1:string value=2:string",
    "Function": "signature=1:OpDef node_def=3:Node* ret=4:Return*",
    "Library": "function=1:Function*",
    "Versions": "producer=1:int32",
    "GraphDef": "node=1:Node* library=2:Library versions=4:Versions",
    "MetaInfo": "tags=4:string* tensorflow_version=5:string",
    "Saver": "restore_op_name=3:string",
    "TensorInfo": "name=1:string dtype=2:DataType tensor_shape=3:Shape",
    "Endpoint": "key=1:string value=2:TensorInfo",
    "SignatureDef": "inputs=1:Endpoint* outputs=2:Endpoint*",
    "Signature": "key=1:string value=2:SignatureDef",
    "Asset": "tensor_info=1:TensorInfo filename=2:string",
    "MetaGraphDef": "meta_info_def=1:MetaInfo graph_def=2:GraphDef saver_def=3:Saver "
    "signature_def=5:Signature* asset_file_def=6:Asset*",
    "SavedModel": "meta_graphs=2:MetaGraphDef*",
    "BundleHeader": "num_shards=1:int32 endianness=2:int32",
    "Extent": "start=1:int64 length=2:int64",
    "Slice": "extent=1:Extent*",
    "BundleEntry": "dtype=1:DataType shape=2:Shape shard_id=3:int32 offset=4:int64 size=5:int64 "
    "crc32c=6:fixed32 slices=7:Slice*",
}

_TYPE_NUMBERS = {
    f"DT_{name.upper()}{suffix}": number + offset
    for number, name in enumerate(DATA_TYPES)
    for suffix, offset in (("", 0), ("_REF", REFERENCE_OFFSET))
}
SCHEMA = Schema("tf", "proto3", _MESSAGES, {"DataType": _TYPE_NUMBERS}, unions=["AttrValue"])
message_class = cache(SCHEMA.message_class)
