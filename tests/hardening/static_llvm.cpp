// Stands in for a library that holds a static LLVM, and exports its symbols with no version.

namespace llvm::cl {

struct Option {
  void addArgument();
};

void Option::addArgument() {}

}  // namespace llvm::cl
