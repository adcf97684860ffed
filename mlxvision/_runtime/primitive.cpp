// A lazy MLX primitive that runs a compiled kernel's threadgroups on every core.

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>

#include "mlx/allocator.h"
#include "mlx/backend/cpu/encoder.h"
#include "mlx/ops.h"
#include "mlx/primitives.h"

namespace mx = mlx::core;

namespace {

struct uint3 {
  unsigned x, y, z;
};
using Body = void (*)(void* const* buffers, uint3 group, uint3 groups);

// The caller starts on a job at once and waits only for workers that joined in, so a small job
// does not wait for threads to wake.
class Pool {
 public:
  void start(int count) {
    for (; workers_ < count; ++workers_) std::thread([this] { serve(); }).detach();
  }

  // Jobs of one `kind` are expected to have tasks of about one length.
  void for_each(Body kind, size_t count, const std::function<void(size_t)>& task) {
    // Eight slices a core even out uneven groups.
    Job job{task, count, std::max<size_t>(1, count / (8 * (workers_ + 1)))};
    std::unique_lock owner(in_use_, std::try_to_lock);  // another stream may have the workers
    if (count == 1 || !owner) return void(job.work());

    // Waking the workers costs more than they save on a brief job, so try alone if the last was brief.
    constexpr std::chrono::microseconds brief(30);
    const auto start = Clock::now();
    Clock::duration& each = task_time_.try_emplace(kind, brief).first->second;
    size_t done = 0;
    if (each * count < brief) {
      while (done < count && Clock::now() - start < brief) task(done++);
    }
    job.next = done;
    if (done < count) done += share(job);
    if (done) each = (Clock::now() - start) / done;
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Job {
    const std::function<void(size_t)>& task;
    const size_t count, slice;
    std::atomic<size_t> next{0};

    // Returns how many tasks this thread did.
    size_t work() {
      size_t done = 0;
      for (size_t i; (i = next.fetch_add(slice)) < count;)
        for (size_t end = std::min(i + slice, count); i < end; ++i, ++done) task(i);
      return done;
    }
  };

  // A thread that sleeps takes as long to wake as a small job takes, so it first waits awake.
  template <typename Condition>
  static void linger(Condition until) {
    const auto end = Clock::now() + std::chrono::microseconds(100);
    while (!until() && Clock::now() < end) std::this_thread::yield();
  }

  size_t share(Job& job) {
    std::unique_lock lock(mutex_);
    job_ = &job;
    ++posts_;
    lock.unlock();
    posted_.notify_all();
    const size_t done = job.work();
    linger([this] { return helping_ == 0; });
    lock.lock();
    job_ = nullptr;
    left_.wait(lock, [this] { return helping_ == 0; });
    return done;
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      posted_.wait(lock, [this] { return job_ && job_->next < job_->count; });
      Job* job = job_;
      const unsigned served = posts_;
      ++helping_;
      lock.unlock();
      job->work();
      lock.lock();
      if (--helping_ == 0) left_.notify_one();
      lock.unlock();
      linger([&] { return posts_ != served; });
      lock.lock();
    }
  }

  std::mutex in_use_, mutex_;
  std::condition_variable posted_, left_;
  std::unordered_map<Body, Clock::duration> task_time_;
  Job* job_ = nullptr;
  std::atomic<unsigned> posts_{0}, helping_{0};
  int workers_ = 0;
};

Pool& pool = *new Pool;  // never destroyed: its threads outlive static destructors

void allocate(mx::array& array, bool atomic) {
  // MLX aligns to 8 bytes. On whole cache lines, vector stores do not straddle two, and cores that add
  // to neighbouring channels do not share one. But with room for that, no buffer that MLX has cached
  // would fit, which costs a plain result of a cacheable size more.
  constexpr size_t cacheable = 16 << 20, huge_page = 2 << 20;
  const size_t line = atomic || array.nbytes() > cacheable ? 64 : 1;
  array.set_data(mx::allocator::malloc(array.nbytes() + line - 1));
  const auto address = reinterpret_cast<uintptr_t>(array.data<char>());
  const auto strides = array.strides();
  array.copy_shared_buffer(array, strides, array.flags(), array.size(), -address % line / array.itemsize());
#ifdef MADV_HUGEPAGE
  // A large result is fresh memory, and faulting it in by small pages takes longer than most kernels.
  const uintptr_t first = address + -address % huge_page, end = address + array.nbytes();
  if (first + huge_page < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

void clear(char* data, size_t size) {
  constexpr size_t block = 1 << 20;
  pool.for_each(nullptr, (size + block - 1) / block, [=](size_t i) {
    std::memset(data + i * block, 0, std::min(block, size - i * block));
  });
}

class VisionKernel : public mx::Primitive {
 public:
  VisionKernel(mx::Stream stream, Body body, uint3 groups, bool atomic)
      : Primitive(stream), body_(body), groups_(groups), atomic_(atomic) {}

  void eval_cpu(const std::vector<mx::array>& inputs, std::vector<mx::array>& outputs) override {
    mx::cpu::get_command_encoder(stream()).dispatch(prepare(inputs, outputs));
  }

  // Allocates the outputs, and gives the task that fills them.
  std::function<void()> prepare(const std::vector<mx::array>& inputs, std::vector<mx::array>& outputs) {
    std::vector<std::pair<const void*, mx::Shape>> sources;
    std::vector<std::pair<char*, size_t>> results;
    std::vector<std::shared_ptr<void>> copies;
    for (const auto& input : inputs) {
      if (input.flags().row_contiguous) {
        sources.emplace_back(input.data<char>(), input.shape());
        continue;
      }
      // Not part of the graph, where it would cost every input a task, and copy every slice.
      std::vector<mx::array> copy{mx::contiguous(input, false, stream())};
      copy[0].primitive().eval_cpu({input}, copy);
      sources.emplace_back(copy[0].data<char>(), input.shape());
      copies.push_back(copy[0].data_shared_ptr());
    }
    for (auto& output : outputs) {
      allocate(output, atomic_);
      results.emplace_back(output.data<char>(), output.nbytes());
    }
    return [sources = std::move(sources), results = std::move(results), copies = std::move(copies),
            body = body_, groups = groups_, atomic = atomic_]() mutable {
      std::vector<void*> buffers;
      for (auto& [data, shape] : sources) {
        buffers.push_back(const_cast<void*>(data));
        buffers.push_back(shape.data());
      }
      for (auto [data, size] : results) {
        buffers.push_back(data);
        if (atomic) clear(data, size);
      }
      // Atomic adds are plain adds here, so groups that may collide (along x) share a core.
      const unsigned together = atomic ? groups.x : 1, across = groups.x / together;
      const size_t tasks = size_t(across) * groups.y * groups.z;
      pool.for_each(body, tasks, [&](size_t i) {
        const unsigned x = i % across, row = i / across, y = row % groups.y, z = row / groups.y;
        // Cores that start at different groups do not fight over neighbouring cache lines.
        const unsigned first = i * together / tasks;
        for (unsigned j = 0; j < together; ++j)
          body(buffers.data(), {x + (first + j) % together, y, z}, groups);
      });
    };
  }

  void eval_gpu(const std::vector<mx::array>&, std::vector<mx::array>&) override {
    throw std::logic_error("mlxvision's CPU primitive was put on a GPU stream");
  }

  const char* name() const override { return "VisionKernel"; }

 private:
  Body body_;
  uint3 groups_;
  bool atomic_;
};

// Where a Python array keeps its C++ one: nanobind stores the offset right after the object header.
// Linking nanobind would tie us to the version that MLX was built with, which changes between patch
// releases.
size_t object_header;
int32_t offset_in(const char* object) { return *reinterpret_cast<const int32_t*>(object + object_header); }
mx::array& array_in(char* object) { return *reinterpret_cast<mx::array*>(object + offset_in(object)); }

// A launch as cpu.py packs it: one argument converts faster than many. Python arrays follow it,
// the inputs and then a placeholder for each output.
struct Call {
  Body body;
  int input_count, output_count, atomic;
  uint3 groups;
};

thread_local std::string error;
thread_local bool eager = false;

bool is_ready(const mx::array& array) { return array.is_available() && array.flags().row_contiguous; }

}  // namespace

extern "C" {

void start_workers(int count) { pool.start(count); }

// Takes the size of an object's header. Gives the elements of a Python array, or -1 if its layout is unknown.
int64_t learn_layout(int header, char* object, int object_size) {
  object_header = header;
  return header < offset_in(object) && offset_in(object) < object_size ? int64_t(array_in(object).size()) : -1;
}

// While set, this thread runs a launch at once if its inputs are ready.
void set_eager(int value) { eager = value; }

const char* last_error() { return error.c_str(); }

// Returns 0 on success.
int launch(const Call* call) try {
  char* const* objects = reinterpret_cast<char* const*>(call + 1);
  char* const* placeholders = objects + call->input_count;
  std::vector<mx::array> inputs;
  std::vector<mx::Shape> shapes;
  std::vector<mx::Dtype> dtypes;
  for (int i = 0; i < call->input_count; ++i) inputs.push_back(array_in(objects[i]));
  for (int i = 0; i < call->output_count; ++i) {
    shapes.push_back(array_in(placeholders[i]).shape());
    dtypes.push_back(array_in(placeholders[i]).dtype());
  }
  const mx::Stream stream = mx::default_stream(mx::Device::cpu);
  const auto kernel = std::make_shared<VisionKernel>(stream, call->body, call->groups, call->atomic);
  auto outputs = mx::array::make_arrays(std::move(shapes), dtypes, kernel, inputs);
  if (eager && std::all_of(inputs.begin(), inputs.end(), is_ready)) {
    kernel->prepare(inputs, outputs)();
    for (auto& output : outputs) output.set_status(mx::array::Status::available);
    outputs[0].detach();
  }
  for (int i = 0; i < call->output_count; ++i) array_in(placeholders[i]).overwrite_descriptor(outputs[i]);
  return 0;
} catch (const std::exception& caught) {
  error = caught.what();
  return 1;
}

}  // extern "C"
