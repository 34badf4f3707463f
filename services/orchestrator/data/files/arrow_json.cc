#include "services/orchestrator/data/files/arrow_json.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/float16.h>

#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/escaping.h"
#include "common/images/image_file.h"
#include "services/orchestrator/data/files/arrow_status.h"

namespace hone {
namespace {

using arrow::Type;

template <typename Array>
const Array& As(const arrow::Array& array) {
  return static_cast<const Array&>(array);
}

std::optional<std::string_view> BytesOf(const arrow::Array& array, int64_t i) {
  const Type::type type = array.type_id();
  if (arrow::is_binary_like(type)) return As<arrow::BinaryArray>(array).GetView(i);
  if (arrow::is_large_binary_like(type)) return As<arrow::LargeBinaryArray>(array).GetView(i);
  if (arrow::is_binary_view_like(type)) return As<arrow::BinaryViewArray>(array).GetView(i);
  if (type == Type::FIXED_SIZE_BINARY) return As<arrow::FixedSizeBinaryArray>(array).GetView(i);
  return std::nullopt;
}

class Writer {
 public:
  Writer(simdjson::builder::string_builder& json, bool images) : json_(json), images_(images) {}

  // A struct has every key that any row had, so a null in one stands for a key that was absent.
  absl::Status Object(const arrow::FieldVector& fields, const arrow::ArrayVector& columns,
                      int64_t i, bool keep_nulls) {
    json_.start_object();
    const size_t start = json_.size();
    for (size_t column = 0; column < columns.size(); ++column) {
      if (!keep_nulls && columns[column]->IsNull(i)) continue;
      Key(fields[column]->name(), start);
      HONE_RETURN_IF_ERROR(Value(*columns[column], i));
    }
    json_.end_object();
    return absl::OkStatus();
  }

 private:
  absl::Status Value(const arrow::Array& array, int64_t i) {
    if (json_.size() > kMaxRowBytes) return RowTooLong();
    if (array.IsNull(i)) return Raw("null");
    if (const auto bytes = BytesOf(array, i)) {
      if (bytes->size() > kMaxRowBytes) return RowTooLong();
      if (!arrow::is_string(array.type_id()) && !simdjson::validate_utf8(*bytes)) {
        // Whether they are an image is told when they are used as one.
        return Raw(images_ ? absl::StrCat("\"data:", MediaType(*bytes), ";base64,",
                                          absl::Base64Escape(*bytes), "\"")
                           : "null");
      }
      json_.escape_and_append_with_quotes(*bytes);
      return absl::OkStatus();
    }
    switch (array.type_id()) {
      case Type::STRUCT:
        return Object(array.type()->fields(), As<arrow::StructArray>(array).fields(), i, false);
      case Type::LIST:
        return List(As<arrow::ListArray>(array), i);
      case Type::LARGE_LIST:
        return List(As<arrow::LargeListArray>(array), i);
      case Type::LIST_VIEW:
        return List(As<arrow::ListViewArray>(array), i);
      case Type::LARGE_LIST_VIEW:
        return List(As<arrow::LargeListViewArray>(array), i);
      case Type::FIXED_SIZE_LIST:
        return List(As<arrow::FixedSizeListArray>(array), i);
      case Type::MAP:
        return Map(As<arrow::MapArray>(array), i);
      case Type::DICTIONARY:
        return Value(*As<arrow::DictionaryArray>(array).dictionary(),
                     As<arrow::DictionaryArray>(array).GetValueIndex(i));
      case Type::EXTENSION:
        return Extension(As<arrow::ExtensionArray>(array), i);
      case Type::INT64:
        return Raw(absl::AlphaNum(As<arrow::Int64Array>(array).Value(i)).Piece());
      case Type::INT32:
        return Raw(absl::AlphaNum(As<arrow::Int32Array>(array).Value(i)).Piece());
      case Type::DOUBLE:
        return Real(As<arrow::DoubleArray>(array).Value(i));
      case Type::FLOAT:
        return Real(As<arrow::FloatArray>(array).Value(i));
      case Type::HALF_FLOAT:
        return Real(
            arrow::util::Float16::FromBits(As<arrow::HalfFloatArray>(array).Value(i)).ToFloat());
      default:
        return Other(array, i);
    }
  }

  template <typename ListArray>
  absl::Status List(const ListArray& list, int64_t i) {
    json_.start_array();
    for (int64_t item = 0; item < list.value_length(i); ++item) {
      if (item > 0) json_.append_comma();
      HONE_RETURN_IF_ERROR(Value(*list.values(), list.value_offset(i) + item));
    }
    return Raw("]");
  }

  absl::Status Map(const arrow::MapArray& map, int64_t i) {
    json_.start_object();
    const size_t start = json_.size();
    for (int64_t item = map.value_offset(i); item < map.value_offset(i + 1); ++item) {
      HONE_ASSIGN_OR_RETURN(const auto key, FromArrow(map.keys()->GetScalar(item)));
      Key(key->ToString(), start);
      HONE_RETURN_IF_ERROR(Value(*map.items(), item));
    }
    return Raw("}");
  }

  absl::Status Extension(const arrow::ExtensionArray& array, int64_t i) {
    const auto text = BytesOf(*array.storage(), i);
    if (!text || array.extension_type()->extension_name() != "arrow.json") {
      return Value(*array.storage(), i);
    }
    return text->size() > kMaxRowBytes ? RowTooLong() : Raw(*text);
  }

  // The shortest digits that give the value back, so that a float32's 0.1 stays 0.1.
  template <typename Float>
  absl::Status Real(Float value) {
    if (!std::isfinite(value)) return Raw("null");  // pandas marks a missing number with NaN
    std::array<char, 32> digits{};
    const char* end =
        std::to_chars(digits.begin(), digits.end(), value, std::chars_format::scientific).ptr;
    return Raw({digits.cbegin(), end});
  }

  // Flags and the other numbers are themselves, and dates and times are text.
  absl::Status Other(const arrow::Array& array, int64_t i) {
    const Type::type type = array.type_id();
    if (arrow::is_nested(type)) {
      return BadInput("a column has the type ", array.type()->name(), ", which JSON lacks");
    }
    HONE_ASSIGN_OR_RETURN(const auto scalar, FromArrow(array.GetScalar(i)));
    const std::string text = scalar->ToString();
    if (type == Type::BOOL || arrow::is_integer(type) || arrow::is_decimal(type)) return Raw(text);
    json_.escape_and_append_with_quotes(std::string_view(text));
    return absl::OkStatus();
  }

  void Key(std::string_view name, size_t object_start) {
    if (json_.size() > object_start) json_.append_comma();
    json_.escape_and_append_with_quotes(name);
    json_.append_colon();
  }

  absl::Status Raw(std::string_view text) {
    json_.append_raw(text);
    return absl::OkStatus();
  }

  simdjson::builder::string_builder& json_;
  bool images_;
};

}  // namespace

absl::Status AppendRow(const arrow::RecordBatch& batch, int64_t row, bool images,
                       simdjson::builder::string_builder& json) {
  return Writer(json, images)
      .Object(batch.schema()->fields(), batch.columns(), row, /*keep_nulls=*/true);
}

}  // namespace hone
