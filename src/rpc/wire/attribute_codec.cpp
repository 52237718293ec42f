#include "rpc/wire/attribute_codec.h"

#include <algorithm>
#include <string>

#include "base/errors.h"
#include "graph/op_table.h"
#include "rpc/wire/message.h"

namespace keel::wire {
namespace {

using google::protobuf::FieldDescriptor;

/// Returns null if the attribute has no field of its own.
const FieldDescriptor* field_of(const AttributeDef& attribute) {
  for (int number = rpc::Node::kScaleFieldNumber; number < rpc::Node::kAttributesFieldNumber; ++number) {
    const FieldDescriptor* field = rpc::Node::descriptor()->FindFieldByNumber(number);
    if (field->name() == attribute.name) return field;
  }
  return nullptr;
}

void write_field(const FieldDescriptor* field, const AttributeValue& value, rpc::Node& out) {
  const google::protobuf::Reflection& access = *rpc::Node::GetReflection();
  if (const auto* axes = std::get_if<AxisList>(&value)) {
    for (const std::int32_t axis : *axes) access.AddInt32(&out, field, axis);
    return;
  }
  if (const auto* number = std::get_if<float>(&value)) return access.SetFloat(&out, field, *number);
  const std::int64_t integer = std::get<std::int64_t>(value);
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return access.SetInt32(&out, field, static_cast<std::int32_t>(integer));
    case FieldDescriptor::CPPTYPE_UINT32:
      return access.SetUInt32(&out, field, static_cast<std::uint32_t>(integer));
    default: return access.SetInt64(&out, field, integer);
  }
}

AttributeValue read_field(const FieldDescriptor* field, const rpc::Node& packed) {
  const google::protobuf::Reflection& access = *rpc::Node::GetReflection();
  if (field->is_repeated()) {
    AxisList axes;
    for (int i = 0; i < access.FieldSize(packed, field); ++i)
      axes.push_back(access.GetRepeatedInt32(packed, field, i));
    return axes;
  }
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_FLOAT: return access.GetFloat(packed, field);
    case FieldDescriptor::CPPTYPE_INT32: return std::int64_t{access.GetInt32(packed, field)};
    case FieldDescriptor::CPPTYPE_UINT32: return std::int64_t{access.GetUInt32(packed, field)};
    default: return std::int64_t{access.GetInt64(packed, field)};
  }
}

void write_entry(const AttributeValue& value, rpc::Attribute& out) {
  if (const auto* number = std::get_if<float>(&value)) return out.set_number(*number);
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return out.set_integer(*integer);
  const auto& axes = std::get<AxisList>(value);
  out.mutable_axes()->mutable_axes()->Add(axes.begin(), axes.end());
}

AttributeValue read_entry(const rpc::Attribute& entry) {
  if (entry.has_number()) return entry.number();
  if (entry.has_axes()) return AxisList(entry.axes().axes().begin(), entry.axes().axes().end());
  return std::int64_t{entry.integer()};
}

}  // namespace

void pack_attributes(const Node& node, rpc::Node& out) {
  for (const AttributeDef& attribute : op_def(node.op).attributes) {
    const AttributeValue value = attribute.get(node.attributes);
    if (value == attribute.get({})) continue;
    if (const FieldDescriptor* field = field_of(attribute)) {
      write_field(field, value, out);
    } else {
      rpc::Attribute& entry = *out.add_attributes();
      entry.set_name(std::string(attribute.name));
      write_entry(value, entry);
    }
  }
}

Result<Attributes> unpack_attributes(Op op, const rpc::Node& packed) {
  const OpDef& def = op_def(op);
  Attributes attributes;
  const auto set = [&](const AttributeDef& attribute, const AttributeValue& value) -> Status {
    if (attribute.set(attributes, value)) return {};
    return error(kInvalid, "the attribute '{}' of {} is out of range", attribute.name, def.name);
  };
  const google::protobuf::Reflection& access = *rpc::Node::GetReflection();
  for (const AttributeDef& attribute : def.attributes) {
    const FieldDescriptor* field = field_of(attribute);
    if (field == nullptr ||
        !(field->is_repeated() ? access.FieldSize(packed, field) > 0 : access.HasField(packed, field)))
      continue;
    KEEL_TRY(set(attribute, read_field(field, packed)));
  }
  for (const rpc::Attribute& entry : packed.attributes()) {
    const AttributeDef* attribute = std::ranges::find(def.attributes, entry.name(), &AttributeDef::name);
    if (attribute == def.attributes.end())
      return error(StatusCode::kUnsupported, "unknown attribute '{}' of {}", foreign_text(entry.name()),
                   def.name);
    KEEL_TRY(set(*attribute, read_entry(entry)));
  }
  return attributes;
}

}  // namespace keel::wire
