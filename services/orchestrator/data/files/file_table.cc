// Table::Open: one pass that indexes, checks and hashes the rows, on several threads.
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <thread>

#include "absl/strings/escaping.h"
#include "common/base/status.h"
#include "common/text/parse_row.h"
#include "services/orchestrator/data/files/shard_cursor.h"
#include "services/orchestrator/data/table.h"

namespace hone {
namespace {

constexpr size_t kBlockBytes = 256 << 10;
// One thread reads at a time, so more would only wait.
constexpr unsigned kMaxThreads = 8;

class Sha256 {
 public:
  Sha256() { EVP_DigestInit_ex(state_.get(), EVP_sha256(), nullptr); }
  void Add(std::string_view bytes) { EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size()); }
  std::string Hex() {
    std::string digest(SHA256_DIGEST_LENGTH, '\0');
    EVP_DigestFinal_ex(state_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
    return absl::BytesToHexString(digest);
  }

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

class FileTable : public Table {
 public:
  FileTable(RowIndex index, std::string fingerprint)
      : index_(std::move(index)), fingerprint_(std::move(fingerprint)) {}

  int64_t size() const override { return index_.size(); }
  absl::StatusOr<Json> Get(int64_t row) const override {
    HONE_ASSIGN_OR_RETURN(const std::string text, index_.Read(row));
    return ParseRow(text);
  }
  std::string Where(int64_t row) const override { return index_.Where(row); }
  const std::string& fingerprint() const override { return fingerprint_; }

 private:
  RowIndex index_;
  std::string fingerprint_;
};

class Scan {
 public:
  Scan(const v1::DataSpec& spec, std::vector<DataShard> shards, Table::RowCheck check)
      : spec_(spec), cursor_(spec, std::move(shards), index_), check_(check) {}

  absl::StatusOr<std::shared_ptr<const Table>> Run() && {
    RowBlock first;
    while (index_.size() == 0 && Take(first, /*bytes=*/1)) {
      Check(first);
      if (index_.size() == 0) Hash(first);
    }
    {
      const unsigned threads = std::clamp(std::thread::hardware_concurrency(), 1U, kMaxThreads);
      std::vector<std::jthread> others(threads - 1);
      for (std::jthread& thread : others) thread = std::jthread([this] { Work(); });
      Hash(first);
      Work();
    }
    if (failed_) return errors_.begin()->second;
    if (index_.size() == 0) return BadInput(spec_.path(), " has no rows");
    return std::make_shared<FileTable>(std::move(index_), Fingerprint());
  }

 private:
  void Work() {
    for (RowBlock block; Take(block, kBlockBytes);) {
      Check(block);
      Hash(block);
    }
  }

  bool Take(RowBlock& block, size_t bytes) {
    block.text.clear();
    block = {.text = std::move(block.text)};  // keeps its memory
    const std::scoped_lock lock(mutex_);
    if (failed_ || cursor_.done()) return false;
    cursor_.Fill(block, bytes);
    return true;
  }

  void Check(const RowBlock& block) {
    int64_t number = block.first_row;
    size_t start = 0;
    Json row;
    for (const size_t end : block.row_ends) {
      absl::Status status =
          ParseRowInto(std::string_view(block.text).substr(start, end - start), row);
      if (status.ok()) status = check_(number, row);
      if (!status.ok()) {
        Fail(number, status, /*add_place=*/true);
        return;
      }
      start = end;
      ++number;
    }
    if (!block.error.ok()) {
      Fail(number, block.error, /*add_place=*/false);
    } else if (block.spill) {
      const absl::Status status = block.spill->Write(block.spill_offset, block.text);
      if (!status.ok()) Fail(block.first_row, status, /*add_place=*/false);
    }
  }

  void Hash(const RowBlock& block) {
    if (!block.source) return;
    Sha256 hash;
    for (int64_t offset = 0; !failed_;) {
      const absl::StatusOr<std::string> piece = block.source->Read(offset, 64 << 10);
      if (!piece.ok()) Fail(block.first_row, WithContext(piece.status(), spec_.path()), false);
      if (!piece.ok() || piece->empty()) break;
      hash.Add(*piece);
      offset += std::ssize(*piece);
    }
    const std::scoped_lock lock(mutex_);
    hashes_[block.shard] = hash.Hex();
  }

  void Fail(int64_t row, const absl::Status& status, bool add_place) {
    failed_ = true;
    const std::scoped_lock lock(mutex_);
    errors_.emplace(row, add_place ? WithContext(status, index_.Where(row)) : status);
  }

  std::string Fingerprint() const {
    if (hashes_.size() == 1) return hashes_.begin()->second;
    Sha256 all;
    for (const auto& [shard, hash] : hashes_) all.Add(hash);
    return all.Hex();
  }

  const v1::DataSpec& spec_;
  std::atomic<bool> failed_ = false;
  std::mutex mutex_;  // guards the next four
  RowIndex index_;
  ShardCursor cursor_;
  std::map<size_t, std::string> hashes_;    // by shard
  std::map<int64_t, absl::Status> errors_;  // by row
  Table::RowCheck check_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Table>> Table::Open(const v1::DataSpec& spec,
                                                         const std::string& key, RowCheck check) {
  HONE_ASSIGN_OR_RETURN(std::vector<DataShard> shards, FindShards(spec, key));
  return Scan(spec, std::move(shards), check).Run();
}

}  // namespace hone
