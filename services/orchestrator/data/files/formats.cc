#include "services/orchestrator/data/files/formats.h"

#include <arrow/io/compressed.h>
#include <arrow/io/file.h>
#include <arrow/util/compression.h>
#include <fcntl.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/hub/dataset_names.h"
#include "services/orchestrator/data/files/arrow_reader.h"
#include "services/orchestrator/data/files/arrow_status.h"
#include "services/orchestrator/data/files/csv_reader.h"
#include "services/orchestrator/data/files/json_lines_reader.h"
#include "services/orchestrator/data/files/json_reader.h"

namespace hone {
namespace {

using Reader = absl::StatusOr<std::unique_ptr<RowReader>>;

constexpr int kHeadBytes = 4 << 10;

std::optional<ArrowFormat> ArrowFormatOf(std::string_view head) {
  if (head.starts_with("PAR1")) return ArrowFormat::kParquet;
  if (head.starts_with("ARROW1")) return ArrowFormat::kFile;
  if (head.starts_with("\xFF\xFF\xFF\xFF")) return ArrowFormat::kStream;
  return std::nullopt;
}

arrow::Compression::type CompressionOf(std::string_view head) {
  if (head.starts_with("\x1F\x8B")) return arrow::Compression::GZIP;
  if (head.starts_with("\x28\xB5\x2F\xFD")) return arrow::Compression::ZSTD;
  return arrow::Compression::UNCOMPRESSED;
}

// What a file that hone does not read is, and what to do with it. Empty if it may be read.
std::string_view Unreadable(std::string_view head, std::string_view extension) {
  if (head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF") ||
      (head.size() > 3 && (head[0] == 0) != (head[1] == 0) && (head[2] == 0) != (head[3] == 0))) {
    return "UTF-16 text; save it as UTF-8 (in a spreadsheet, CSV UTF-8)";
  }
  if (head.starts_with("PK\x03\x04") || head.starts_with("\xD0\xCF\x11\xE0")) {
    return "a workbook or a zip archive; save the sheet as CSV UTF-8, or unpack the archive";
  }
  if (head.starts_with("version https://git-lfs")) return "a Git LFS pointer; run git lfs pull";
  if (ArrowFormatOf(head)) return "Parquet or Arrow that was compressed again; unpack it";
  if (absl::StartsWithIgnoreCase(head, "<!doctype html")) return "a web page; download it again";
  if (extension == "parquet" || extension == "arrow" || extension == "feather") {
    return "neither Parquet nor Arrow, though its name says so";
  }
  if (absl::StrContains(head.substr(0, head.find('\n')), '\0')) {
    return "binary; hone reads JSON Lines, JSON, CSV and TSV (plain, gzip or zstd), Parquet and "
           "Arrow";
  }
  if (head.starts_with("```")) return "in a Markdown code fence; remove the lines with ```";
  return "";
}

class NoRows : public RowReader {
  absl::StatusOr<std::optional<RowText>> Next() override { return std::nullopt; }
};

Reader ReadText(TextStream text, std::string_view extension, const v1::DataSpec& spec) {
  HONE_RETURN_IF_ERROR(text.GrowTo(kHeadBytes));
  std::string_view head = absl::StripPrefix(text.window().substr(0, kHeadBytes), kByteOrderMark);
  head = absl::StripLeadingAsciiWhitespace(head);
  if (head.empty() && text.window().size() < kHeadBytes) return std::make_unique<NoRows>();
  if (const std::string_view what = Unreadable(head, extension); !what.empty()) {
    return BadInput("the file seems to be ", what);
  }
  const bool lines = extension == "jsonl" || extension == "ndjson";
  const bool table = extension == "csv" || extension == "tsv";
  const bool json = lines || extension == "json" || head.starts_with("{\"") ||
                    (!table && (head.empty() || head.starts_with('{') || head.starts_with('[')));
  if (!json) return ReadCsv(std::move(text), extension == "tsv" ? '\t' : ',', spec);

  HONE_RETURN_IF_ERROR(text.SkipBlanks());
  head = text.window().substr(0, text.window().find('\n'));
  if (head.starts_with('#') || head.starts_with("//")) {
    return BadInput("the file seems to be JSON with comments; remove them");
  }
  if (!head.starts_with('{') && !head.starts_with('[')) {
    if (head.find_first_of(",;\t") == std::string_view::npos) return ReadLines(std::move(text));
    return BadInput("the file is not JSON; if it is a CSV or TSV table, name it .csv or .tsv");
  }
  const bool one_a_line = head.starts_with('{') && absl::StripAsciiWhitespace(head) != "{" &&
                          !absl::StrContains(head, "}\r{");
  return lines && one_a_line ? ReadLines(std::move(text)) : ReadJson(std::move(text), spec);
}

}  // namespace

Reader OpenReader(const OpenFile& file, std::string_view name, const v1::DataSpec& spec) {
  HONE_ASSIGN_OR_RETURN(const std::string magic, file.Read(0, 8));
  const int descriptor = fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0);
  HONE_ASSIGN_OR_RETURN(const auto input,
                        FromArrow(arrow::io::ReadableFile::Open(descriptor, DecoderMemory())));
  if (const auto format = ArrowFormatOf(magic))
    return ReadArrow(input, *format, spec.has_image_column());
  const std::string extension = DataExtension(name);
  if (CompressionOf(magic) == arrow::Compression::UNCOMPRESSED) {
    return ReadText(TextStream(input, /*packed=*/nullptr), extension, spec);
  }
  // The stream uses the codec only to make its decompressor.
  HONE_ASSIGN_OR_RETURN(const auto codec,
                        FromArrow(arrow::util::Codec::Create(CompressionOf(magic))));
  HONE_ASSIGN_OR_RETURN(auto unpacked,
                        FromArrow(arrow::io::CompressedInputStream::Make(codec.get(), input)));
  return ReadText(TextStream(std::move(unpacked), input), extension, spec);
}

}  // namespace hone
