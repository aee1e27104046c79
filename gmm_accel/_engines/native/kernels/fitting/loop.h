// Whole iterations of EM. `iterate` and `State.record` define them.
#pragma once

#include "m_step.h"
#include "squarem.h"
#include "stopping.h"

class Loop {
  public:
    Loop(Arena& arena, const Block& block, const Settings& settings, const Fits& fits)
        : block_(block),
          settings_(settings),
          fits_(fits),
          layout_(settings),
          e_step_(arena, block, settings, layout_),
          m_step_(arena, settings, layout_),
          squarem_(arena, settings.tuning, layout_),
          proposal_(arena.zeros<double>(layout_.size())) {}

    // Makes passes until the member has made so many in all, or ends, or needs a repair.
    void advance(Index member, Index until) {
        member_ = member;
        set_ = member % block_.n_sets;
        while (progress().passes < until) {
            if (status() != Status::RUNNING && status() != Status::REPAIRED) return;
            progress().path_length < 3 ? plain_pass() : extrapolated_pass();
        }
    }

  private:
    enum { TRIAL = 3 };

    // What a step found. Its new parameters are the trial.
    struct Step {
        double objective;  // of the parameters that it began from
        bool failed = false, restarted = false, needs_repair = false;
    };

    void plain_pass() {
        Index length = progress().path_length;
        Step step = take_step(iterate(length - 1));
        if (step.needs_repair) return hand_back(iterate(length - 1));
        keep(TRIAL, settings_.accelerate && !step.restarted ? length : 0);
        record(step.objective, step.failed, !step.restarted);
    }

    // Steps from beyond the path. If that point scores under the last, the plain iterate is kept.
    void extrapolated_pass() {
        Parameters path[3] = {iterate(0), iterate(1), iterate(2)}, beyond = layout_.view(proposal_);
        squarem_.extrapolate(path, progress().max_step, beyond);
        bool admitted = m_step_.validated(beyond, path[2], set_);
        const Parameters& start = admitted ? beyond : path[2];

        Step step = take_step(start);
        double last = fits_.trace(member_, progress().passes);
        bool accepted = step.objective >= last && !step.failed && !step.restarted;
        if (accepted && step.needs_repair) return hand_back(start);
        progress().max_step = squarem_.next_max_step(admitted && accepted);
        keep(accepted ? TRIAL : 2, 0);
        record(accepted ? step.objective : last, false, false);
    }

    Step take_step(const Parameters& start) {
        if (status() == Status::REPAIRED) {
            const Progress& found = progress();
            return {found.objective, found.failed != 0, found.restarted != 0};
        }
        double objective = e_step_.run(block_, set_, start);
        bool valid = m_step_.run(e_step_.estimates(), start, set_, iterate(TRIAL));
        return {.objective = objective, .needs_repair = !valid};
    }

    void hand_back(const Parameters& start) {
        layout_.assign(start, iterate(TRIAL));
        status() = Status::NEEDS_REPAIR;
    }

    // Puts an iterate at a place of the path, which then ends there.
    void keep(Index slot, Index place) {
        layout_.assign(iterate(slot), iterate(place));
        progress().path_length = place + 1;
    }

    void record(double objective, bool failed, bool may_stop) {
        Index passes = ++progress().passes;
        double* last = &fits_.trace(member_, passes);
        *last = objective;
        if (failed || !__builtin_isfinite(objective)) {
            status() = Status::FAILED;
        } else if (may_stop && should_stop(settings_, last, passes)) {
            status() = Status::CONVERGED;
        } else {
            status() = Status::RUNNING;
        }
    }

    Parameters iterate(Index slot) const { return layout_.view(fits_.parameters[member_][slot]); }
    Progress& progress() const { return fits_.progress(member_); }
    Status& status() const { return progress().status; }

    const Block& block_;
    const Settings& settings_;
    const Fits& fits_;
    Layout layout_;
    EStep e_step_;
    MStep m_step_;
    Squarem squarem_;
    double* proposal_;
    Index member_ = 0, set_ = 0;
};
