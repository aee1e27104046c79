"""The search's tuned numbers, which trade time against the chance of a better optimum.

`FitOptions` carries one record, so a study can vary them. Limits that only bound memory stand
beside the code that they bound.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Tuning:
    # The sample, on which finalists are compared and the floor is set.

    # With so many rows, likelihoods err by about 0.01 a row.
    sample_rows: int = 10_000
    # Of very many rows it has this fraction, up to so many. That costs little beside a pass, and
    # tells two groups that overlap from the halves of one.
    sample_fraction: float = 0.01
    most_sample_rows: int = 40_000
    streamed_fraction: float = 1 / 16  # of rows that are not in memory, whose passes cost more
    # So that a group of a tenth of the usual size still has a few.
    sample_rows_per_component: int = 100
    # Times the fewest rows that a component needs, so that covariances are not noise.
    sample_margin: int = 40

    # Starts.

    # The starts see a part of the sample, which need only show the large groups. With fewer rows
    # than this, they often rank the optima wrongly.
    start_rows: int = 1500
    start_rows_per_component: int = 50
    start_rows_per_parameter: int = 2
    # k-means++ costs more for each row than a pass does, so its seeds come from still fewer.
    seeding_rows: int = 500
    seeding_rows_of_several_sets: int = 200
    seeding_rows_per_component: int = 24
    # The first spheres' variance, as a multiple of the rows' variance around their seeds. Each
    # value favours other optima, so successive starts take turns.
    softness: tuple[float, ...] = (2.0, 5.0, 1.0, 8.0)
    # Passes of k-means or spherical EM that refine a start. More would only make the starts alike.
    refining_passes: int = 10
    # Multiply-adds in a start's pass, past which it is refined. Few such starts can be afforded, so
    # it matters more that each is good than that they differ. Past `most_work`, split and merge
    # gains more for the time.
    refining_work: int = 2**19
    # Times the rows' variance around their seeds. It keeps a sphere from collapsing on its seed.
    sphere_ridge: float = 0.01
    # Past this many columns, rows are all about as far from each other, and k-means++ picks
    # outliers.
    wide: int = 32
    # Such rows get so many more seeds for each component, whose groups are then merged. With fewer,
    # groups with strong factors are missed. Past the limit, split and merge is the cheaper repair.
    spare_seeds: int = 2
    most_spare_seeds: int = 128
    # Among wide rows a group stays as small as it starts. So it must start with this multiple of
    # the rows that determine a component, or with this fraction of an even share if that is less.
    group_margin: float = 1.5
    small_share: float = 1 / 3
    # A component with no more rows is undersized, whatever its type.
    handful: int = 4
    # The fraction of the rows that a robust family's starts leave out as possible outliers.
    trimmed: float = 0.05

    # Short runs.

    # A run ends after so many passes, or once one gains less for each row. Its rank seldom changes
    # after that.
    short_passes: int = 30
    short_tol: float = 1e-4
    # Runs that differ by under this multiple of their tolerance have reached the same optimum.
    same_optimum: float = 10
    # In a batch, runs within this log-likelihood a row agree. A tenth of it takes over twice as
    # long, and gains 0.002 a row.
    tolerance_of_several_sets: float = 0.01
    # No more starts are made once this fraction of them has reached the best optimum, counting at
    # least the first number below and at most the second. In a batch, the first is enough.
    agreeing_share: float = 0.6
    fewest_agreeing: int = 3
    most_agreeing: int = 7
    # Work is in multiply-adds, for one pass of all the starts together. This much takes about as
    # long as Python needs to prepare any starts, so it is always spent, on up to so many. They find
    # an optimum that one start in seven reaches with a chance of 94%.
    free_work: int = 3 * 2**20
    most_free_starts: int = 18
    # The starts may cost as much as one run on all the rows, within these limits. The upper one is
    # low because models that reach it have many groups, of which every start misses some.
    least_work: int = 2**22
    most_work: int = 2**26
    most_starts: int = 48
    # A `max_iter` under this shortens the search in proportion.
    unhurried_passes: int = 100
    # Further costs of a pass, as numbers of ordinary rows.
    update_cost: int = 20  # factorising a dense covariance, for each column
    error_cost: int = 10  # a row that has its own measurement error, for each column
    pattern_cost: int = 1000  # the regression for one pattern of missing values
    censored_cost: int = 20  # the moments of one censored value
    # So many of the best distinct runs go on to the whole sample, and the second number from there
    # to all the rows. An optimum that is best on all the rows is seldom lower down.
    finalists: int = 6
    last_finalists: int = 2
    # On n rows, chance may move one optimum's likelihood against another's by this over √n.
    sampling_error: float = 5.0

    # Sweeps over K and the covariance types.

    # The first type of each K makes so many starts of its own. The others' would add little.
    sweep_starts: int = 6
    # The most starts that split a component of the fit with one fewer, and the most for each one.
    sweep_splits: int = 8
    sweep_directions: int = 1
    # Those starts are nearly fits already, so they can be ranked after few passes.
    sweep_passes: int = 15
    # The gain for each row at which a cell stops, unless it may win.
    sweep_tol: float = 3e-5
    # So many of the best cells get a search of their own, if their criteria trail the best by less
    # than the sum of these: a constant, and what a better optimum may gain for each row.
    contenders: int = 3
    contending_margin: float = 10.0
    contending_margin_per_row: float = 0.04
    # The `least_work` of those searches, since a sweep's few contenders are a small part of it.
    contending_work: int = 2**24

    # Split and merge.

    # With a numeric `n_init`, smaller tables get no moves, which cost as much as another start.
    fewest_rows_to_split: int = 1000
    # Passes before a change is judged: one cycle of SQUAREM, and a pass that scores its result.
    settling_passes: int = 4
    # Each round corrects most of the remaining misses. On real rows some move always gains a
    # little, so the rounds need a limit.
    most_rounds: int = 10
    # Rounds that may fail in a row. Each replaces wrong estimates by measurements.
    second_chances: int = 2
    # A move that gains less total log-likelihood is not worth its passes.
    least_gain: float = 2.0
    # A component is merged only with one of so many nearest.
    neighbours: int = 3
    # Rows of each component that its split is judged on. A part of 2% still has five.
    split_rows: int = 256
    # The fraction of the rows, those of the lowest density, among which births are looked for.
    worst_fraction: float = 0.02

    # In a mixture of regressions, each round tries to free so many components, and with each of
    # those to split so many others.
    regressions_freed: int = 4
    regressions_split: int = 2
    regression_rows: int = 1000  # for each component, on which those moves are compared

    # Large fits.

    # A fit has many rows if the sample is under this fraction of them, and a pass takes so many
    # multiply-adds. In a smaller one, Python's overhead takes what small blocks would save.
    many_rows_fraction: float = 1 / 8
    many_rows_work: int = 2**26
    # The same for a fit with many components, on however few rows.
    many_components: int = 64
    many_components_work: int = 2**28
    # A GPU makes a smaller pass in less time than the host takes for four steps. It is an estimate.
    large_gpu_work: int = 2**37
    # A smaller `max_iter` asks for less work than a large fit's search.
    large_max_iter: int = 20
    # Up to so many components come from short runs. A larger model grows from those, by this factor
    # at each level and with so many passes. Growing faster puts too many in the wrong places.
    first_components: int = 32
    growth: float = 1.4
    growing_passes: int = 3
    # The rows that the seeds of its rival, a quick start, are chosen among. More gain little.
    quick_rows_per_component: int = 10
    # The share of the components that each round splits: on the sample, and then on more rows. Each
    # round moves about a third as many as the one before.
    first_shares: tuple[float, ...] = (0.5, 0.35, 0.2)
    later_shares: tuple[float, ...] = (0.25,)
    # A further round is made for a split that gains so many times more than most others.
    standing_out: float = 4.0
    # Passes after a round's splits, in which the halves move apart, and after its merges. They end
    # early at this gain for each row. On new rows, so many smaller steps take the place of each.
    added_passes: int = 6
    merged_passes: int = 3
    settled_tol: float = 3e-5
    steps_per_pass: float = 1.5
    # The total log-likelihood that makes a move sure, beyond overfit. A normal's tails give less.
    sure_gain: float = 10.0
    # And for each of its rows, since estimates err in proportion to those.
    sure_each: float = 0.2
    # How far the estimated loss of merging a component's two halves may be off, for each row.
    merge_error: float = 0.04
    # A component may be a spare one if a merge is estimated to lose no more for each of its rows.
    spare_loss: float = 0.25
    # A component that is free to choose its rows gains up to so many times P / 2 by chance.
    spare_overfit: float = 5.0
    # If the sample is a larger fraction of the rows, an importance sample would be most of them.
    stepwise_fraction: float = 1 / 4
    # Stepwise EM is left out if a few passes on the importance sample end with a gain under this
    # fraction of what the parameters gain there by chance.
    quick_convergence: float = 1e-3
    # At most this fraction of the rows count as rare, and at most so many. Every block holds them.
    rare_fraction: float = 0.01
    most_rare_rows: int = 2**14


TUNING = Tuning()
