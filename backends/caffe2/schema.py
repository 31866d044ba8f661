"""The part of Caffe2's protobuf schema that inference needs."""

from irgraph.formats.protobuf_reader import Schema

_MESSAGES = {
    "NetDef": "name=1:string op=2:OperatorDef* type=3:string device_option=5:DeviceOption "
    "arg=6:Argument* external_input=7:string* external_output=8:string*",
    "OperatorDef": "input=1:string* output=2:string* name=3:string type=4:string arg=5:Argument* "
    "device_option=6:DeviceOption engine=7:string",
    "Argument": "name=1:string f=2:float i=3:int64 s=4:bytes floats=5:float* ints=6:int64* "
    "strings=7:bytes* n=8:NetDef",
    "DeviceOption": "device_type=1:int32",
}
SCHEMA = Schema("caffe2", "proto2", _MESSAGES)
NetDef, OperatorDef, Argument, DeviceOption = map(SCHEMA.numbers, _MESSAGES)
