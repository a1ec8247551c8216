#pragma once

#include "dispatch/evaluate.hpp"
#include "program/trace.hpp"

#include <spool/fuse.hpp>

#include <optional>

namespace spool::detail {

/// Whether so many tensors, and `extra` buffers, leave a kernel room for two orders of gradients.
bool fits_one_kernel(const Arguments& arguments, std::size_t results, std::size_t extra = 0);

/// Runs a fused function as one kernel or several. A kernel has one shape, and all its folds run
/// along the same dimensions of that. Any other fold is run first, and its result is an input.
class Pieces {
 public:
  /// `graph` is as the function's ops were noted.
  Pieces(const Graph& graph, const Arguments& arguments);

  void run(std::span<Tensor> outputs);
  /// The one result, and the gradients of the first `count` inputs, if one kernel can make them
  /// all.
  std::optional<ValueAndGrad> run_with_gradients(std::size_t count);

 private:
  struct Space {
    const Shape* shape;
    std::optional<Mask> folded = {};
  };
  /// How a node is a kernel's output.
  struct Result {
    NodeId node;
    NodeId value;  ///< The node, or the operand of a sum that is taken as it is stored.
    Space space;
    bool is_row = false;
    bool is_squeezed = false;  ///< Its dimensions are those of the space that are not folded.
    bool is_wide = false;      ///< A narrow float is stored as float32.
  };
  /// A kernel's input.
  struct Source {
    NodeId node;
    bool is_squeezed;
  };
  struct Piece {
    Space space;
    Graph graph = {};
    Vector<Source> sources = {};
    Vector<Scalar> scalars = {};
    Vector<Shape> output_shapes = {};
  };

  const Shape& shape_of(NodeId id) const { return shapes_[shape_numbers_[id]]; }
  Shape infer_shape(const GraphNode& node) const;
  bool is_fold(NodeId id) const { return graph_.nodes[id].prim == Prim::fold_call; }
  bool is_known(NodeId id) const;
  /// Whether a fold drops dimensions so that the others no longer line up with its operand's.
  bool squeezes(NodeId fold) const;
  bool fits() const;
  bool is_spread(NodeId arg, NodeId user) const;
  void cut_until_it_fits();

  Result place(NodeId id) const;
  Piece plan(const Space& space, std::span<const Result> results) const;
  Tensor value_of(NodeId id);
  Vector<Tensor> inputs_of(const Piece& piece);
  void launch(const Piece& piece, const Kernel& kernel, SharedKernel* owner,
              std::span<const Tensor> inputs, std::span<Tensor> outputs) const;
  void run(const Space& space, std::span<const Result> results, std::span<Tensor> outputs);

  const Graph& graph_;
  const Arguments& arguments_;
  Vector<Shape> shapes_;
  Vector<std::uint32_t> shape_numbers_;  ///< For each node.
  Vector<bool> reads_tensor_;            ///< Likewise.
  Vector<Tensor> values_;                ///< Of the nodes that have been run for other kernels.
  bool has_inner_folds_ = false;
};

/// For a graph of one 0-d result, off the tape. An input that it does not depend on gets no
/// gradient.
ValueAndGrad value_and_gradients(const Graph& graph, Arguments& arguments, std::size_t count);

}  // namespace spool::detail
