// The driver of two "npu" cards. Their memory is the host's, so CPU kernels can work on it in place.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <torch/library.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <map>

namespace {
using at::Tensor;
using c10::Device, c10::DeviceIndex, c10::DispatchKey, c10::IValue, c10::Storage, c10::Stream;

constexpr auto NPU = c10::DeviceType::PrivateUse1;
constexpr int CARDS = 2;

// ---- Cards

thread_local DeviceIndex current = 0;
std::atomic<bool> started, forked, poisoned;

std::string variable(const char* name, const char* otherwise) {
  return getenv(name) ? getenv(name) : otherwise;
}

// The card behind each ordinal. As in CUDA, the first use fixes it, and a bad entry ends the list.
const std::vector<int>& visible() {
  static const auto* cards = [] {
    auto* found = new std::vector<int>;
    std::istringstream mask(variable("ASCEND_RT_VISIBLE_DEVICES", "0,1"));
    for (std::string entry; getline(mask, entry, ',');) {
      int card = entry.size() == 1 ? entry[0] - '0' : -1;
      if (card < 0 || card >= CARDS || std::count(found->begin(), found->end(), card)) break;
      found->push_back(card);
    }
    return found;
  }();
  return *cards;
}

[[noreturn]] void fail(int code, const std::string& what) {
  throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, code, "NPU error: " + what);
}

DeviceIndex checked(DeviceIndex index) {
  if (index < 0) index = current;
  if (index >= std::ssize(visible())) fail(101, "invalid device ordinal");
  return index;
}

void check_health() {
  if (forked) fail(3, "initialization error");
  if (poisoned) fail(710, "device-side assert triggered");
}

// ---- Memory

int64_t private_usage[CARDS], peak[CARDS], allocations[CARDS];
int64_t* usage = private_usage;  // bytes on each card; once started, a file that other processes read

int64_t capacity() { return std::stoll(variable("STAND_IN_NPU_MEMORY", "8589934592")); }

void start() {
  if (started.exchange(true)) return;
  auto path = variable("STAND_IN_NPU_USAGE", "") + "/" + std::to_string(getpid());
  int file = getenv("STAND_IN_NPU_USAGE") ? open(path.c_str(), O_CREAT | O_TRUNC | O_RDWR, 0600) : -1;
  if (file >= 0 && ftruncate(file, sizeof private_usage) == 0)
    usage = static_cast<int64_t*>(mmap(nullptr, sizeof private_usage, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  if (file >= 0) close(file);
  pthread_atfork(nullptr, nullptr, [] { forked = true, usage = private_usage; });
}

int64_t free_memory(int card) {
  int64_t left = capacity() - usage[card];
  auto folder = variable("STAND_IN_NPU_USAGE", "");
  if (DIR* listing = opendir(folder.c_str())) {
    while (dirent* entry = readdir(listing)) {
      std::string pid = entry->d_name;
      int64_t pages = 0, theirs[CARDS] = {};
      std::ifstream("/proc/" + pid + "/statm") >> pages;  // none for a zombie either
      if (!pages || pid == std::to_string(getpid())) continue;
      std::ifstream(folder + "/" + pid).read(reinterpret_cast<char*>(theirs), sizeof theirs);
      left -= theirs[card];
    }
    closedir(listing);
  }
  return std::max<int64_t>(left, 0);
}

struct CardAllocator : c10::DeviceAllocator {
  struct Block {
    void* data;
    int64_t size;
    int card;
  };
  static void release(void* context) {
    auto* block = static_cast<Block*>(context);
    std::atomic_ref(usage[block->card]) -= block->size;
    free(block->data);
    delete block;
  }
  c10::DataPtr allocate(size_t bytes) override {
    Device device(NPU, checked(current));
    if (!bytes) return {nullptr, device};
    check_health();
    start();
    int card = visible()[current];
    int64_t size = (bytes + 511) / 512 * 512;
    // Asking the other processes is too slow for small blocks.
    bool fits = size <= (size < 1 << 20 ? capacity() - usage[card] : free_memory(card));
    void* data = fits ? aligned_alloc(512, size) : nullptr;
    TORCH_CHECK_WITH(OutOfMemoryError, data, "NPU out of memory. Tried to allocate ", size, " bytes on ", device);
    peak[card] = std::max(peak[card], std::atomic_ref(usage[card]) += size);
    std::atomic_ref(allocations[card])++;
    return {data, new Block{data, size, card}, release, device};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { memcpy(to, from, bytes); }
  bool initialized() override { return started; }
  void emptyCache(c10::MempoolId_t) override {}
  void recordStream(const c10::DataPtr&, Stream) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex index) override {
    int card = visible()[checked(index)];
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocation[0].allocated = allocations[card];
    stats.allocated_bytes[0].current = usage[card];
    stats.allocated_bytes[0].peak = peak[card];
    stats.reserved_bytes = stats.allocated_bytes;
    return stats;
  }
  void resetAccumulatedStats(DeviceIndex) override {}
  void resetPeakStats(DeviceIndex index) override {
    int card = visible()[checked(index)];
    peak[card] = usage[card];
  }
  // Not marked as an override, since torch 2.9 lacks it.
  std::pair<size_t, size_t> getMemoryInfo(DeviceIndex index) {
    return {free_memory(visible()[checked(index)]), capacity()};
  }
};

struct PinnedAllocator : c10::Allocator {
  // Never destroyed, like the allocators: tensors may outlive this library's statics.
  static inline auto& blocks = *new std::map<const char*, size_t>;
  static inline std::mutex lock;
  static void release(void* data) {
    std::lock_guard held(lock);
    blocks.erase(static_cast<char*>(data));
    free(data);
  }
  static bool holds(const char* data) {
    std::lock_guard held(lock);
    auto block = blocks.upper_bound(data);
    if (block == blocks.begin()) return false;
    --block;
    return data < block->first + block->second;
  }
  c10::DataPtr allocate(size_t bytes) override {
    check_health();
    auto* data = static_cast<char*>(aligned_alloc(64, bytes / 64 * 64 + 64));
    TORCH_CHECK_WITH(OutOfMemoryError, data, "NPU out of pinned memory");
    std::lock_guard held(lock);
    blocks[data] = bytes;
    return {data, data, release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { memcpy(to, from, bytes); }
};

auto* const card_allocator = new CardAllocator;
auto* const pinned_allocator = new PinnedAllocator;

void refill(const Storage& storage, size_t size, const void* content, size_t content_size) {
  c10::DeviceGuard guard(storage.device());
  auto data = card_allocator->allocate(size);
  if (size && content) memcpy(data.get(), content, std::min(size, content_size));
  storage.set_data_ptr_noswap(std::move(data));
  storage.set_nbytes(size);
}

// ---- Random numbers

struct CardGenerator : c10::GeneratorImpl {
  struct {
    uint64_t seed = c10::default_rng_seed_val, offset = 0;
  } state;
  explicit CardGenerator(DeviceIndex index)
      : GeneratorImpl(Device(NPU, index), c10::DispatchKeySet(DispatchKey::PrivateUse1)) {}
  void set_current_seed(uint64_t seed) override { state = {seed, 0}; }
  uint64_t current_seed() const override { return check_health(), state.seed; }
  void set_offset(uint64_t offset) override { state.offset = offset; }
  uint64_t get_offset() const override { return state.offset; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return state.seed;
  }
  void set_state(const c10::TensorImpl& given) override {
    at::detail::check_rng_state(given);
    TORCH_CHECK(given.numel() == sizeof state, "RNG state is wrong size");
    memcpy(&state, given.data(), sizeof state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    check_health();
    auto bytes = at::detail::empty_cpu({sizeof state}, at::kByte);
    memcpy(bytes.data_ptr(), &state, sizeof state);
    return bytes.getIntrusivePtr();
  }
  CardGenerator* clone_impl() const override {
    auto* twin = new CardGenerator(device().index());
    twin->state = state;
    return twin;
  }
  // A CPU generator for one kernel. It heeds only 32 bits of its seed, so the whole state is stirred into them.
  at::Generator draw() {
    std::lock_guard held(mutex_);
    auto stir = [](uint64_t bits) { return (bits ^ bits >> 32) * 0x9e3779b97f4a7c15; };
    state.offset += 4;
    return at::detail::createCPUGenerator(stir(stir(stir(state.seed) + state.offset)) >> 32);
  }
};

const at::Generator& default_generator(DeviceIndex index) {
  static const auto* defaults = [] {
    auto* made = new at::Generator[CARDS];
    for (int one = 0; one < CARDS; one++) (made[one] = at::make_generator<CardGenerator>(one)).seed();
    return made;
  }();
  return defaults[checked(index)];
}

// ---- Streams and events. Work is done at once, but for copies to the host that need not block.

// Each target with the values that are on their way to it.
auto& copies_under_way = *new std::vector<std::pair<Tensor, Tensor>>;
std::mutex copies_lock;

void finish_copies() {
  check_health();
  std::lock_guard held(copies_lock);
  at::AutoDispatchBelowADInplaceOrView below_autograd;
  for (auto& [target, values] : std::exchange(copies_under_way, {})) target.copy_(values);
}

struct Guard : c10::impl::DeviceGuardImplInterface {
  using Clock = std::chrono::steady_clock;
  static inline thread_local c10::StreamId streams[CARDS];
  static inline std::atomic<c10::StreamId> last_stream;
  static Stream stream(Device device, c10::StreamId id) {
    return Stream(Stream::UNSAFE, Device(NPU, checked(device.index())), id);
  }
  c10::DeviceType type() const override { return NPU; }
  DeviceIndex deviceCount() const noexcept override { return visible().size(); }
  Device getDevice() const override { return {NPU, current}; }
  void setDevice(Device device) const override { current = checked(device.index()); }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.has_index()) current = device.index();
  }
  Device exchangeDevice(Device device) const override {
    return {NPU, std::exchange(current, checked(device.index()))};
  }
  Stream getStream(Device device) const override { return stream(device, streams[checked(device.index())]); }
  Stream getDefaultStream(Device device) const override { return stream(device, 0); }
  // An odd id marks a high priority.
  Stream getNewStream(Device device, int priority) const override {
    return stream(device, ++last_stream * 2 + (priority < 0));
  }
  Stream getStreamFromGlobalPool(Device device, bool high) const override { return getNewStream(device, -high); }
  Stream exchangeStream(Stream next) const override {
    return stream(next.device(), std::exchange(streams[checked(next.device_index())], next.id()));
  }
  bool queryStream(const Stream&) const override { return check_health(), true; }
  void synchronizeStream(const Stream&) const override { finish_copies(); }
  void synchronizeDevice(DeviceIndex index) const override { checked(index), finish_copies(); }
  void record(void** event, const Stream& on, DeviceIndex index, c10::EventFlag) const override {
    TORCH_CHECK(index < 0 || index == on.device_index(), "Event device does not match recording stream's device");
    check_health();
    if (!*event) *event = new Clock::time_point;
    *static_cast<Clock::time_point*>(*event) = Clock::now();
  }
  void destroyEvent(void* event, DeviceIndex) const noexcept override { delete static_cast<Clock::time_point*>(event); }
  void block(void*, const Stream&) const override {}
  void waitStream(const Stream&, const Stream&) const {}  // an override only after torch 2.9
  bool queryEvent(void*) const override { return check_health(), true; }
  void synchronizeEvent(void*) const override { finish_copies(); }
  double elapsedTime(void* first, void* second, DeviceIndex) const override {
    auto span = *static_cast<Clock::time_point*>(second) - *static_cast<Clock::time_point*>(first);
    return std::chrono::duration<double, std::milli>(span).count();
  }
};

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return !visible().empty(); }
  bool hasPrimaryContext(DeviceIndex) const override { return started && !forked; }
  DeviceIndex deviceCount() const override { return visible().size(); }
  DeviceIndex getCurrentDevice() const override { return current; }
  void setCurrentDevice(DeviceIndex index) const override { current = checked(index); }
  DeviceIndex exchangeDevice(DeviceIndex index) const override { return std::exchange(current, checked(index)); }
  DeviceIndex maybeExchangeDevice(DeviceIndex index) const override { return exchangeDevice(index); }
  const at::Generator& getDefaultGenerator(DeviceIndex index) const override { return default_generator(index); }
  at::Generator getNewGenerator(DeviceIndex index) const override { return at::make_generator<CardGenerator>(index); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator; }
  bool isPinnedPtr(const void* data) const override {
    return check_health(), PinnedAllocator::holds(static_cast<const char*>(data));
  }
  void resizePrivateUse1Bytes(const Storage& storage, size_t size) const override {
    refill(storage, size, storage.data(), storage.nbytes());
  }
};

// ---- Kernels

// Gives a kernel CPU twins of its arguments, over the same memory, and brings what it did back to the card.
struct Visit {
  struct StorageTwins {
    Storage card, host;
  };
  struct TensorTwins {
    Tensor card, host;
  };
  Device device;
  std::vector<StorageTwins> storages;
  std::vector<TensorTwins> tensors;

  Storage moved(const Storage& storage, bool to_host) {
    if (storage.device().is_cpu() == to_host) return storage;
    for (auto& [card, host] : storages)
      if (storage.is_alias_of(to_host ? card : host)) return to_host ? host : card;
    Storage::use_byte_size_t in_bytes;
    if (to_host) {
      c10::DataPtr borrowed(const_cast<void*>(storage.data()), c10::kCPU);
      Storage host(in_bytes, storage.nbytes(), std::move(borrowed), c10::GetCPUAllocator(), storage.resizable());
      return storages.emplace_back(StorageTwins{storage, host}).host;
    }
    Storage card(in_bytes, 0, card_allocator, true);
    refill(card, storage.nbytes(), storage.data(), storage.nbytes());
    return storages.emplace_back(StorageTwins{card, storage}).card;
  }

  void mirror(const Tensor& from, const Tensor& to) {
    if (from.is_sparse()) {
      auto* source = static_cast<at::SparseTensorImpl*>(from.unsafeGetTensorImpl());
      auto* target = static_cast<at::SparseTensorImpl*>(to.unsafeGetTensorImpl());
      target->raw_resize_(source->sparse_dim(), source->dense_dim(), from.sizes());
      target->set_indices_and_values_unsafe(moved(source->indices(), to.is_cpu()), moved(source->values(), to.is_cpu()));
      target->set_coalesced(source->coalesced());
      return;
    }
    auto storage = moved(from.storage(), to.is_cpu());
    auto* target = to.unsafeGetTensorImpl();
    if (!storage.is_alias_of(to.storage())) target->set_storage_keep_dtype(storage);
    if (from.sizes() != to.sizes() || from.strides() != to.strides() || from.storage_offset() != to.storage_offset())
      target->set_sizes_and_strides(from.sizes(), from.strides(), from.storage_offset());
    target->_set_conj(from.is_conj());
    target->_set_neg(from.is_neg());
  }

  Tensor moved(const Tensor& tensor, bool to_host) {
    if (!tensor.defined() || !(to_host ? tensor.is_privateuseone() : tensor.is_cpu())) return tensor;
    for (auto& [card, host] : tensors)
      if (tensor.is_same(to_host ? card : host)) return to_host ? host : card;
    TORCH_CHECK_NOT_IMPLEMENTED(tensor.is_sparse() || tensor.layout() == at::kStrided, "npu has no ", tensor.layout());
    auto dense = to_host ? DispatchKey::CPU : DispatchKey::PrivateUse1;
    auto sparse = to_host ? DispatchKey::SparseCPU : DispatchKey::SparsePrivateUse1;
    c10::InferenceMode same_kind(tensor.is_inference());
    Tensor twin = tensor.is_sparse()
        ? at::detail::make_tensor<at::SparseTensorImpl>(c10::DispatchKeySet(sparse), tensor.dtype())
        : at::detail::make_tensor<c10::TensorImpl>(moved(tensor.storage(), to_host), dense, tensor.dtype());
    mirror(tensor, twin);
    tensors.push_back(to_host ? TensorTwins{tensor, twin} : TensorTwins{twin, tensor});
    return twin;
  }

  IValue moved(const IValue& value, bool to_host) {
    if (value.isTensor()) return moved(value.toTensor(), to_host);
    if (value.isStorage()) return moved(value.toStorage(), to_host);
    if (value.isDevice() && to_host) return Device(c10::kCPU);
    if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
    c10::impl::GenericList list(value.toList().elementType());
    for (auto& item : value.toListRef()) list.push_back(moved(item, to_host));
    return list;
  }

  // The kernel may have resized what it wrote to, or given it another storage.
  void settle(const std::vector<Tensor>& written) {
    for (auto& [card, host] : storages)
      if (card.data() != host.data()) refill(card, host.nbytes(), host.data(), host.nbytes());
    for (auto& tensor : written)
      if (tensor.is_privateuseone()) mirror(moved(tensor, true), tensor);
  }

  at::Generator host_generator(const IValue& given) {
    auto generator = given.isNone() ? default_generator(device.index()) : given.toGenerator();
    auto type = generator.device().type();
    TORCH_CHECK(type == NPU, "Expected a 'npu' device type for generator but found '", type, "'");
    return generator.get<CardGenerator>()->draw();
  }
};

bool contains(const std::string& text, const char* part) { return text.find(part) != text.npos; }

// The card that an operator runs on. Collects the tensors that it writes to.
Device card_for(const c10::FunctionSchema& schema, c10::ArrayRef<IValue> arguments, std::vector<Tensor>& written) {
  bool crosses = schema.name() == "aten::copy_" || schema.name() == "aten::copy_sparse_to_sparse_" ||
      schema.name() == "aten::is_set_to";
  std::vector<Device> devices;
  for (size_t at = 0; at < arguments.size(); at++) {
    auto& value = arguments[at];
    auto& declared = schema.arguments()[at];
    bool writes = declared.alias_info() && declared.alias_info()->isWrite();
    bool may_be_on_host = value.isOptionalTensorList() || declared.name().ends_with("lengths");
    if (value.isStorage()) devices.push_back(value.toStorage().device());
    if (value.isDevice() && value.toDevice().type() == NPU) devices.emplace_back(NPU, checked(value.toDevice().index()));
    for (auto& item : value.isList() ? value.toListRef() : c10::ArrayRef<IValue>(value)) {
      if (!item.isTensor() || !item.toTensor().defined()) continue;
      auto& tensor = item.toTensor();
      if (writes) written.push_back(tensor);
      if (!tensor.is_cpu() || !(may_be_on_host || (tensor.dim() == 0 && !writes))) devices.push_back(tensor.device());
    }
  }
  auto first = std::find_if(devices.begin(), devices.end(), [](Device one) { return one.type() == NPU; });
  // With no tensor on a card, only a generator can have led here.
  TORCH_CHECK(devices.empty() || first != devices.end(), "Expected a 'cpu' device type for generator but found 'npu'");
  Device card = first == devices.end() ? Device(NPU, current) : *first;
  for (auto other : devices)
    TORCH_CHECK(crosses || other == card, "Expected all tensors to be on the same device, but found at least two ",
                "devices, ", card, " and ", other, "! (in ", schema.name(), ")");
  return card;
}

// What CUDA refuses, though the CPU does it.
void refuse_as_cuda(const std::string& name, const IValue& first) {
  auto is = [&](std::initializer_list<std::string> names) {
    return std::any_of(names.begin(), names.end(), [&](auto& known) { return name == "aten::" + known; });
  };
  bool is_product = is({"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot"});
  auto dtype = first.isTensor() ? first.toTensor().scalar_type() : at::kFloat;
  TORCH_CHECK_NOT_IMPLEMENTED(!is_product || !c10::isIntegralType(dtype, true), "\"addmm_npu\" not implemented for '", dtype, "'");
  auto& context = at::globalContext();
  if (is({"_adaptive_avg_pool2d_backward", "histc"})) context.alertNotDeterministic(name);
  if (!is_product || c10::get_privateuse1_backend() == "tpu") return;  // the stand-in TPU has no cuBLAS
  static const bool has_workspace = getenv("CUBLAS_WORKSPACE_CONFIG");  // read once, as by torch 2.9
  TORCH_CHECK(has_workspace || !context.deterministicAlgorithms() || context.deterministicAlgorithmsWarnOnly(),
              "Deterministic behavior was enabled, so set CUBLAS_WORKSPACE_CONFIG");
}

void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  auto& schema = op.schema();
  size_t count = schema.arguments().size(), first = stack->size() - count;
  std::vector<Tensor> written;
  if (count) refuse_as_cuda(schema.name(), (*stack)[first]);
  Visit visit{card_for(schema, torch::jit::last(*stack, count), written)};
  c10::DeviceGuard guard(visit.device);
  // Views never reach a real card, so they work on a broken one.
  bool is_view = count && schema.arguments()[0].alias_info() && written.empty();
  if (!is_view && schema.name() != "aten::set_") check_health();
  {
    at::AutoDispatchBelowADInplaceOrView below_autograd;
    c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    for (size_t at = 0; at < count; at++) {
      auto& value = (*stack)[first + at];
      bool is_generator = schema.arguments()[at].name() == "generator";
      value = is_generator ? IValue(visit.host_generator(value)) : visit.moved(value, true);
    }
    try {
      op.callBoxed(stack);
    } catch (const std::exception& error) {
      // What a CPU kernel says about a bad index, a real card finds out in an assert.
      for (auto* sign : {"is out of bounds", "index out of range in self", "tried to access index"})
        if (contains(error.what(), sign)) poisoned = true, check_health();
      throw;
    }
    visit.settle(written);
  }
  for (size_t at = first; at < stack->size(); at++) {
    auto& result = (*stack)[at];
    auto is_result = [&](const Tensor& one) { return result.isTensor() && one.is_same(result.toTensor()); };
    // A copy to the host returns its target.
    if (std::none_of(written.begin(), written.end(), is_result)) result = visit.moved(result, false);
  }
}

// The arguments are (target, source, non_blocking).
void copy(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  auto& slot = (*stack)[stack->size() - 3];
  Tensor target = slot.toTensor();
  if (!target.is_cpu()) return run_on_host(op, stack);
  if (!stack->back().toBool()) return finish_copies(), run_on_host(op, stack);
  slot = at::empty_like(target);
  run_on_host(op, stack);
  std::lock_guard held(copies_lock);
  copies_under_way.emplace_back(target.zero_(), std::exchange(stack->back(), target).toTensor());
}

// The arguments of both are (size, ..., dtype, layout, device, pin_memory, ...).
void make_empty(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  auto given = torch::jit::pop(*stack, 6);
  bool strided = op.schema().name() == "aten::empty_strided";
  auto dtype = c10::dtype_or_default(given[1 + strided].toOptional<at::ScalarType>());
  c10::DeviceGuard guard(given[3 + strided].toOptional<Device>().value_or(Device(NPU)));
  TORCH_CHECK(!given[4 + strided].toOptional<bool>().value_or(false), "Only dense CPU tensors can be pinned");
  c10::DispatchKeySet keys(DispatchKey::PrivateUse1);
  auto size = given[0].toDimVector();
  stack->emplace_back(Tensor(
      strided ? at::detail::empty_strided_generic(size, given[1].toDimVector(), card_allocator, keys, dtype)
              : at::detail::empty_generic(size, card_allocator, keys, dtype, given[5].toOptional<at::MemoryFormat>())));
}

void get_default_generator(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  stack->back() = default_generator(stack->back().toInt());
}

template <c10::KernelFunction::BoxedKernelFunction* kernel>
torch::CppFunction boxed() {
  return torch::CppFunction::makeFromBoxedFunction<kernel>();
}

torch::Library& library(const char* space, DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}
}  // namespace

TORCH_LIBRARY(stand_in_cards, operators) {
  operators.def("default_generator(int index) -> Generator", boxed<get_default_generator>());
}

extern "C" {
void npu_register() {
  c10::SetAllocator(NPU, card_allocator);
  c10::impl::DeviceGuardImplRegistrar guard(NPU, new Guard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  library("_", DispatchKey::PrivateUse1).fallback(boxed<run_on_host>());
  library("_", DispatchKey::AutocastPrivateUse1).fallback(torch::CppFunction::makeFallthrough());
  auto& dense = library("aten", DispatchKey::PrivateUse1);
  auto& sparse = library("aten", DispatchKey::SparsePrivateUse1);
  for (auto* name : {"empty.memory_format", "empty_strided"}) dense.impl(name, boxed<make_empty>());
  dense.impl("copy_", boxed<copy>());
  for (auto* name : {"convolution", "_convolution", "convolution_backward"}) dense.impl(name, boxed<run_on_host>());
  // Generic kernels would win over the fallback, so each operator that the CPU has its own kernel for is named.
  auto& dispatcher = c10::Dispatcher::singleton();
  for (auto& name : dispatcher.getAllOpNames()) {
    auto op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::")) continue;
    auto full = c10::toString(name);
    bool is_taken = op->hasKernelForDispatchKey(DispatchKey::PrivateUse1) || full == "aten::native_dropout";
    if (op->hasKernelForDispatchKey(DispatchKey::CPU) && !is_taken) dense.impl(full.c_str(), boxed<run_on_host>());
    if (op->hasKernelForDispatchKey(DispatchKey::SparseCPU)) sparse.impl(full.c_str(), boxed<run_on_host>());
  }
}
void npu_start() { start(); }
int npu_count() { return visible().size(); }
int npu_is_forked() { return forked; }
double npu_elapsed_time(void* first, void* second) { return Guard().elapsedTime(first, second, 0); }
int64_t npu_capacity() { return capacity(); }
int64_t npu_free_memory(int index) { return free_memory(visible()[index]); }
}
