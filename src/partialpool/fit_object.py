import numpy as np
from partialpool.base import work
from partialpool.data.source import source_of
from partialpool.results import groups, population, rows, predict
class Fit:
    def __init__(s,f,library,source): s._f,s._l=f,library
    n_obs=property(lambda s:s._f.design.n_obs)
    n_groups=property(lambda s:{f.name:f.size for f in s._f.design.factors})
    loglik=property(lambda s:s._f.estimates.loglik)
    rho=property(lambda s:s._f.estimates.rho)
    dispersion=property(lambda s:s._f.estimates.dispersion)
    sigma=property(lambda s:s._f.estimates.sigma*s._f.design.scale)
    sigma_by=property(lambda s:dict(zip(s._f.design.strata.texts,s.sigma*s._f.estimates.sigma_ratios)))
    tau=property(lambda s:population.variance_table(s._f)['sd'][0])
    fixed=property(lambda s:population.fixed_table(s._f).frame(s._l))
    variances=property(lambda s:population.variance_table(s._f).frame(s._l))
    correlations=property(lambda s:population.correlation_table(s._f).frame(s._l))
    heterogeneity=property(lambda s:population.heterogeneity(s._f))
    fitted=property(lambda s:rows.fitted_values(s._f,s._f.sample))
    def effects(s,f): return population.effect_table(s._f,s._f.design.factor_index(f)).frame(s._l)
    def groups(s,factor=None,term=None,*,level=.95,given=None,at=None):
        with work.working(""), np.errstate(all='ignore'): return groups.group_table(s._f,groups.quantity_of(s._f,factor,term,at),level,given).frame(s._l)
    def predict(s,new,interval='mean'): return predict.predict(s._f,source_of(new),interval,.95,None).frame(s._l)
