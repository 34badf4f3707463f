#include "services/orchestrator/data/files/arrow_reader.h"

#include <arrow/io/interfaces.h>
#include <arrow/ipc/reader.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>

#include <functional>

#include "services/orchestrator/data/files/arrow_json.h"
#include "services/orchestrator/data/files/arrow_status.h"

namespace hone {
namespace {

using File = std::shared_ptr<arrow::io::RandomAccessFile>;
using Batch = std::shared_ptr<arrow::RecordBatch>;
// Gives null at the end.
using Batches = std::function<arrow::Result<Batch>()>;

// So few that the longest rows still fit in kMaxDecoderBytes.
constexpr int kParquetBatchRows = 64;

arrow::Result<Batches> OpenParquet(const File& file) {
  // By default a whole row group is read at once, and one may hold the whole data set.
  parquet::ReaderProperties pages(DecoderMemory());
  pages.enable_buffered_stream();
  pages.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties batches(/*use_threads=*/false);
  batches.set_pre_buffer(false);
  batches.set_batch_size(kParquetBatchRows);
  batches.set_arrow_extensions_enabled(true);

  parquet::arrow::FileReaderBuilder builder;
  ARROW_RETURN_NOT_OK(builder.Open(file, pages));
  ARROW_ASSIGN_OR_RAISE(const std::shared_ptr<parquet::arrow::FileReader> owner,
                        builder.memory_pool(DecoderMemory())->properties(batches)->Build());
  ARROW_ASSIGN_OR_RAISE(const std::shared_ptr<arrow::RecordBatchReader> reader,
                        owner->GetRecordBatchReader());
  return [both = std::pair(owner, reader)] { return both.second->Next(); };
}

arrow::Result<Batches> OpenBatches(const File& file, ArrowFormat format) {
  if (format == ArrowFormat::kParquet) return OpenParquet(file);
  const arrow::ipc::IpcReadOptions options{.memory_pool = DecoderMemory(), .use_threads = false};
  if (format == ArrowFormat::kStream) {
    ARROW_ASSIGN_OR_RAISE(const auto reader,
                          arrow::ipc::RecordBatchStreamReader::Open(file, options));
    return [reader] { return reader->Next(); };
  }
  ARROW_ASSIGN_OR_RAISE(const auto reader, arrow::ipc::RecordBatchFileReader::Open(file, options));
  return [reader, next = 0]() mutable {
    return next < reader->num_record_batches() ? reader->ReadRecordBatch(next++) : Batch();
  };
}

// Parquet reports some faults as exceptions.
template <typename Function>
auto Guarded(Function function) -> decltype(FromArrow(function())) {
  try {
    return FromArrow(function());
  } catch (const std::exception& error) {
    return FromArrow(arrow::Status::Invalid(error.what()));
  }
}

class ArrowReader : public RowReader {
 public:
  ArrowReader(Batches batches, bool images) : batches_(std::move(batches)), images_(images) {}

  absl::StatusOr<std::optional<RowText>> Next() override {
    while (!batch_ || row_ == batch_->num_rows()) {
      batch_.reset();  // before the next takes its memory
      row_ = 0;
      HONE_ASSIGN_OR_RETURN(batch_, Guarded(std::ref(batches_)));
      if (!batch_) return std::nullopt;
      if (batch_->num_columns() > kMaxColumns) return TooManyColumns();
      HONE_RETURN_IF_ERROR(FromArrow(batch_->ValidateFull()));
    }
    json_.clear();
    HONE_RETURN_IF_ERROR(AppendRow(*batch_, row_++, images_, json_));
    return RowText{json_.view().value()};
  }

 private:
  Batches batches_;
  bool images_;
  Batch batch_;
  int64_t row_ = 0;
  simdjson::builder::string_builder json_;
};

}  // namespace

arrow::MemoryPool* DecoderMemory() {
  static auto* const kPool =
      new arrow::CappedMemoryPool(arrow::default_memory_pool(), kMaxDecoderBytes);
  return kPool;
}

absl::StatusOr<std::unique_ptr<RowReader>> ReadArrow(const File& file, ArrowFormat format,
                                                     bool images) {
  HONE_ASSIGN_OR_RETURN(Batches batches, Guarded([&] { return OpenBatches(file, format); }));
  return std::make_unique<ArrowReader>(std::move(batches), images);
}

}  // namespace hone
