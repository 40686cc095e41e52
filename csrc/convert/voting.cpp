#include "convert/voting.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace salient {
namespace {

int64_t winner(std::span<const int64_t> votes, int64_t own, int64_t sweep, int64_t cap,
               const int32_t* sizes) {
  int64_t best = own, best_score = 0;
  for (const int64_t label : votes) {
    const int64_t tally = std::ranges::count(votes, label);
    // Ties go by a hash, since a node's number must not decide where its label spreads.
    const int64_t score = (tally << 32) + static_cast<uint32_t>(label + sweep) * 0x9E3779B1u;
    if (score > best_score && (label == own || sizes[label] < cap)) {
      best = label;
      best_score = score;
      if (2 * tally > std::ssize(votes)) break;
    }
  }
  return best;
}

}  // namespace

void choose_voters(const Csc& csc, int64_t first_target, int64_t each, int64_t shift, double phase,
                   std::span<int64_t> out) {
  std::ranges::fill(out, kNobody);
  for (int64_t row = 0; row < std::ssize(out) / each; ++row) {
    const Range edges = csc.edges_into(first_target + row);
    const int64_t taken = std::min(edges.size(), each);
    for (int64_t slot = 0; slot < taken; ++slot) {
      const double stride = static_cast<double>(edges.size()) / static_cast<double>(taken);
      const auto at = static_cast<int64_t>((static_cast<double>(slot) + phase) * stride);
      out.data()[row * each + slot] = shift + csc.source_at(edges[at]);
    }
  }
}

void vote_on_clusters(Voters voters, int64_t sweep, int64_t cap, bool is_last, Clusters clusters) {
  const MutableIds labels = clusters.labels;
  int32_t* sizes = clusters.sizes.data();
  bool* has_voters = clusters.has_voters.data();
  const auto move = [&](int64_t node, int64_t label) {
    --sizes[labels[node]];
    ++sizes[label];
    labels.set(node, label);
  };
  std::vector<int64_t> votes;
  for (int64_t row = 0, node = voters.first_node; row < voters.rows; ++row, ++node) {
    votes.clear();
    for (const int64_t voter : voters[row]) {
      if (voter != kNobody && voter != node) votes.push_back(labels[voter]);
    }
    has_voters[node] |= !votes.empty();
    const int64_t best = winner(votes, labels[node], sweep, cap, sizes);
    move(node, best);
    // A node that no edge leads into would stay alone, so it follows those that sample it.
    for (const int64_t voter : voters[row]) {
      if (is_last && voter != kNobody && !has_voters[voter]) move(voter, best);
    }
  }
}

// A cluster goes where its votes times the room are greatest, as in restreamed LDG (Nishimura and
// Ugander, KDD 2013), and overflows into the next best.
void deal_clusters(Ids members, Ids bounds, Ids voters, Ids labels, Parts parts,
                   std::span<int64_t> room) {
  const auto count = static_cast<size_t>(parts.count);
  const int64_t width = labels.empty() ? 0 : voters.size() / labels.size();
  std::vector<double> free(count), votes(count + 1);
  for (size_t i = 0; i < room.size(); ++i) free[i % count] += static_cast<double>(room[i]);
  std::vector<size_t> preferred(count);
  for (int64_t cluster = 0; cluster + 1 < bounds.size(); ++cluster) {
    std::ranges::fill(votes, 1e-3);  // If there are no votes, the emptiest part wins.
    for (int64_t i = bounds[cluster]; i < bounds[cluster + 1]; ++i) {
      for (int64_t node = members[i], slot = 0; slot < width; ++slot) {
        const int64_t voter = voters[node * width + slot];
        if (voter == kNobody || labels[voter] == labels[node]) continue;
        ++votes.data()[parts.owners.data()[voter]];
      }
    }
    std::iota(preferred.begin(), preferred.end(), 0);
    std::ranges::stable_sort(preferred, {}, [&](size_t part) { return -votes[part] * free[part]; });
    for (int64_t i = bounds[cluster]; i < bounds[cluster + 1]; ++i) {
      int64_t* left = room.data() + parts.kinds.data()[members[i]] * parts.count;
      const size_t part = *std::ranges::find_if(preferred, [&](size_t p) { return left[p] > 0; });
      parts.owners.data()[members[i]] = static_cast<int16_t>(part);
      --left[part];
      --free[part];
    }
  }
}

void vote_on_parts(Voters voters, Parts parts, std::span<int64_t> loads, Ids least, Ids most) {
  int16_t* owners = parts.owners.data();
  std::vector<int64_t> tallies(static_cast<size_t>(parts.count));
  int64_t* votes = tallies.data();
  for (int64_t row = 0, node = voters.first_node; row < voters.rows; ++row, ++node) {
    const int64_t kind = parts.kinds.data()[node];
    int64_t* load = loads.data() + kind * parts.count;
    int16_t best = owners[node];
    if (load[best] <= least[kind]) continue;
    std::ranges::fill(tallies, 0);
    for (const int64_t voter : voters[row]) {
      if (voter != kNobody && voter != node) ++votes[owners[voter]];
    }
    for (int16_t part = 0; part < parts.count; ++part) {
      if (votes[part] > votes[best] && load[part] < most[kind]) best = part;
    }
    --load[owners[node]];
    ++load[best];
    owners[node] = best;
  }
}

}  // namespace salient
