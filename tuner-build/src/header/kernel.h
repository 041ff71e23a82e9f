
/* The kernel @id@. */
typedef struct {@shape_fields@ } @p@_shape;
typedef struct {@config_fields@ } @p@_config;
typedef struct { tuned_device device; @p@_shape shape; @p@_config config; bool lendable; } @p@_winner;
@string_values@@each_macro@
static const @p@_winner @p@_winners[] = {
@winners@    {{NULL, 0, 0, 0}, @zero_shape@, @zero_config@, false}, /* The end. */
};

static const tuned__candidate @p@__candidates[] = {
@candidates@    {-1, {NULL, NULL, NULL}, 0, 0, 0, 0, 0}, /* The end. */
};

static inline @p@_config @p@_default(tuned_device device, @p@_shape shape) {
    bool ok = true;
@default@    (void)&ok, (void)device, (void)shape;
    return config;
}

static inline bool @p@_allows(tuned_device device, @p@_shape shape, @p@_config config) {
    bool ok = true;
@constraints@    (void)device, (void)shape, (void)config;
    return ok;
}

/* Whether the constraints hold, the computed arguments fit, and the launch is within the limits. */
static inline bool @p@__is_valid(tuned_device device, @p@_shape shape, @p@_config config, const tuned__candidate *candidate) {
    bool ok = @p@_allows(device, shape, config);
@launch@    return ok && tuned__can_launch(device, candidate, &launch);
}

static inline @p@_config @p@_select(tuned_device device, @p@_shape shape) {
    const bool borrow = @borrow@;
    const tuned__model model = @model@;
    @p@_config config = @p@_default(device, shape);
    tuned__rank best = {2, 0, 0};
    for (const tuned__candidate *candidate = @p@__candidates; candidate->winner >= 0; candidate++) {
        const @p@_winner *winner = &@p@_winners[candidate->winner];
        const tuned__rank rank = {
            !tuned__is_same(device, model, winner->device, candidate->model),
            @other_shape@,
            @distance@,
        };
        if (rank.other_device && !borrow) continue;
        if (rank.other_shape && !(borrow && winner->lendable)) continue;
        if (tuned__is_better(rank, best) && tuned__runs(device, model, candidate) &&
            @p@__is_valid(device, shape, winner->config, candidate))
            config = winner->config, best = rank;
    }
    return config;
}
