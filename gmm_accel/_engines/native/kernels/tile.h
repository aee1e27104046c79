// A tile: a few hundred rows, transposed so that they lie across the vector lanes. It stays in the
// cache through all the stages of a pass.
#pragma once

#include "lanes.h"
#include "memory.h"

struct Tile {
    Index n_columns;
    Index capacity;   // the most rows
    Index count = 0;  // of the rows that it holds now
    Index width = 0;  // that count rounded up to whole packs; the rows added have no weight
    Index set = -1, start = 0;  // the data set and the row from which it was last loaded
    bool labelled;
    Matrix<Real> columns;  // (D, width)
    Matrix<Real> errors;   // (n_errors, width)
    Real *weights, *labels;

    // The later stages keep `n_derived` more values of each row.
    Tile(Arena& arena, const Block& block, Index n_columns, Index n_derived,
         Index most_rows = INT64_MAX)
        : n_columns(n_columns),
          capacity(capacity_for(min(block.n_rows, most_rows), n_columns + n_derived)),
          labelled(block.labels),
          columns(arena.staggered(n_columns, capacity)),
          errors(arena.staggered(block.n_errors, capacity)),
          weights(arena.zeros<Real>(capacity)),
          labels(arena.zeros<Real>(labelled ? capacity : 0)) {}

    void resize(Index n_rows) {
        count = n_rows;
        width = round_up(n_rows, PACK);
    }

    // Enough rows to repay the sums across lanes, and few enough to stay in the cache. A narrow
    // block of a few hundred more is taken whole, so that many passes need only one loading.
    static Index capacity_for(Index n_rows, Index n_values) {
        Index bytes = n_values <= 1024 ? 2048 : 1024;  // of each column
        if (n_values <= 48 && n_rows * sizeof(Real) <= 5120) bytes = 5120;
        return round_up(min<Index>(max<Index>(n_rows, 1), bytes / sizeof(Real)), PACK);
    }
};

// Transposes the tile's rows of one field of a block, from row `start`, and pads them with zeros.
STAGE void load_field(const Array<const Real>& field, Index set, Index start, Index n_columns,
                      const Tile& tile, Matrix<Real> target) {
    const Real* first = &field(set, start);
    Index row_stride = field.strides[1], column_stride = field.strides[2];
    if (column_stride == 1) {
        transpose({first, row_stride}, tile.count, n_columns, target);
    } else {
        for (Index d = 0; d < n_columns; d++) {
            const Real* column = first + d * column_stride;
            for (Index n = 0; n < tile.count; n++) target[d][n] = column[n * row_stride];
        }
    }
    for (Index d = 0; d < n_columns; d++) {
        fill<Real>(target[d] + tile.count, tile.width - tile.count, 0);
    }
}

// A row without weight may hold anything, even NaN, so it is replaced by zeros.
STAGE void clear_weightless_rows(Tile& tile) {
    for (Index d = 0; d < tile.n_columns; d++) {
        for (Index n = 0; n < tile.width; n += PACK) {
            Real* values = tile.columns[d] + n;
            if_greater(Pack::load(tile.weights + n), 0, Pack::load(values), 0).store(values);
        }
    }
}

// Fills the tile with as many of a data set's rows as fit, from row `start`, unless it has them.
STAGE void load_tile(const Block& block, Index set, Index start, Tile& tile) {
    if (set == tile.set && start == tile.start) return;
    tile.set = set;
    tile.start = start;
    tile.resize(min(tile.capacity, block.n_rows - start));
    load_field(block.rows, set, start, tile.n_columns, tile, tile.columns);
    if (block.errors) load_field(block.errors, set, start, block.n_errors, tile, tile.errors);
    if (block.labels) load_field(block.labels, set, start, 1, tile, {tile.labels, 0});
    if (block.weights) {
        load_field(block.weights, set, start, 1, tile, {tile.weights, 0});
        clear_weightless_rows(tile);
    } else {
        fill<Real>(tile.weights, tile.count, 1);
        fill<Real>(tile.weights + tile.count, tile.width - tile.count, 0);
    }
}
