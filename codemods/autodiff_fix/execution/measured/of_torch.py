"""PyTorch's operations. `scripts/measure_operations.py` writes this file."""

TABLE = """\
AdaptiveAvgPool2d                  yes     no    no    maybe 0:0?
AdaptiveMaxPool2d                  yes     no    no    yes   0:0
AvgPool1d                          yes     no    no    yes   0:0
AvgPool2d                          yes     no    no    yes   0:0
BCELoss                            yes     no    no    yes   0:0 0:1 1:0 1:1
BCEWithLogitsLoss                  yes     no    no    yes   0:0 0:1 1:0 1:1
BatchNorm1d                        yes     no    no    yes   0:0 w:0
BatchNorm2d                        yes     no    no    yes   0:0 w:0
BatchNorm3d                        yes     no    no    yes   0:0 w:0
Bilinear                           yes     no    no    yes   0:1 1:0 w:0 w:1
CELU                               yes     no    no    yes   0:0
CELU_                              yes     no    yes   yes   0:r
Conv1d                             yes     no    no    yes   0:0 w:0
Conv2d                             yes     no    no    yes   0:0 w:0
Conv3d                             yes     no    no    yes   0:0 w:0
ConvTranspose1d                    yes     no    no    yes   0:0 w:0
ConvTranspose2d                    yes     no    no    yes   0:0 w:0
CosineSimilarity                   yes     no    no    yes   0:0 1:1
CrossEntropyLoss                   yes     no    no    yes   0:1
Dropout                            yes     no    maybe maybe
Dropout2d                          yes     no    maybe maybe
Dropout2d_                         yes     no    yes   yes
Dropout_                           yes     no    yes   yes
ELU                                yes     no    no    yes   0:0
ELU_                               yes     no    yes   yes   0:r
Embedding                          yes     no    no    yes   w:0 0:int
Flatten                            yes     no    maybe no
GELU                               yes     no    no    yes   0:0
GRUCell                            yes     no    no    yes   w:0
GroupNorm                          yes     no    no    yes   0:0 w:0
Hardsigmoid                        yes     no    no    yes   0:0
Hardsigmoid_                       yes     no    yes   yes
Hardswish                          yes     no    no    yes   0:0
Hardswish_                         yes     no    yes   yes
Hardtanh                           yes     no    no    yes   0:0
Hardtanh_                          yes     no    yes   yes
HuberLoss                          yes     no    no    yes   0:0 0:1 1:0 1:1
Identity                           yes     no    yes   no
InstanceNorm1d                     yes     no    no    yes   0:0
InstanceNorm2d                     yes     no    no    yes   0:0
KLDivLoss                          yes     no    no    yes   0:1 1:0 1:1
L1Loss                             yes     no    no    yes
LayerNorm                          yes     no    no    yes   0:0 w:0
LeakyReLU                          yes     no    no    yes   0:0
LeakyReLU_                         yes     no    yes   yes   0:r
Linear                             yes     no    no    yes   w:0
LogSigmoid                         yes     no    no    yes   0:0
LogSoftmax                         yes     no    no    yes   0:r
MSELoss                            yes     no    no    yes   0:0 0:1 1:0 1:1
MaxPool1d                          yes     no    no    yes   0:0
MaxPool2d                          yes     no    no    yes   0:0
MaxPool3d                          yes     no    no    yes   0:0
Mish                               yes     no    no    yes   0:0
Mish_                              yes     no    yes   yes
NLLLoss                            yes     no    no    yes   0:0 0:1 1:int
PReLU                              yes     no    no    yes   0:0 w:0
PairwiseDistance                   yes     no    no    yes   0:r 1:r
PixelUnshuffle                     yes     no    no    no
RMSNorm                            yes     no    no    yes   0:0
RNNCell                            yes     no    no    yes   0:r w:0 w:r
ReLU                               yes     no    no    yes   0:r
ReLU6                              yes     no    no    yes   0:0
ReLU6_                             yes     no    yes   yes
ReLU_                              yes     no    yes   yes   0:r
ReflectionPad2d                    yes     no    no    yes   0:0
ReplicationPad2d                   yes     no    no    yes   0:0
SELU                               yes     no    no    yes   0:0
SELU_                              yes     no    yes   yes   0:r
SiLU                               yes     no    no    yes   0:0
SiLU_                              yes     no    yes   yes
Sigmoid                            yes     no    no    yes   0:r
SmoothL1Loss                       yes     no    no    yes   0:0 0:1 1:0 1:1
Softmax                            yes     no    no    yes   0:r
Softplus                           yes     no    no    yes   0:0
Softsign                           yes     no    no    yes   0:0
T                                  yes     no    yes   no
Tanh                               yes     no    no    yes   0:r
TripletMarginLoss                  yes     no    no    yes
Unflatten                          yes     no    yes   no
Upsample                           yes     no    no    no
ZeroPad2d                          yes     no    no    no
abs                                yes     no    no    yes   0:0
abs_                               yes     no    yes   yes
absolute                           yes     no    no    yes   0:0
absolute_                          yes     no    yes   yes
acos                               yes     no    no    yes   0:0
acos_                              yes     no    yes   yes
adaptive_avg_pool1d                yes     no    no    yes   0:0
adaptive_avg_pool2d                yes     no    no    maybe 0:0?
adaptive_max_pool1d                yes     maybe no    yes   0:0
adaptive_max_pool2d                yes     no    no    yes   0:0
add                                yes     no    no    no
add_                               yes     no    yes   no
addcdiv                            yes     no    no    yes   0:2 1:2 2:1 2:2
addcdiv_                           yes     no    yes   yes   0:2 1:2 2:1 2:2
addcmul                            yes     no    no    maybe 1:2 2:1
addcmul_                           yes     no    yes   maybe 1:2 2:1
addmm                              yes     no    no    maybe 1:2 2:1
addmm_                             yes     no    yes   maybe 1:2 2:1
affine_grid                        yes     no    no    no
all                                integer no    no    no
alpha_dropout                      yes     no    maybe maybe
amax                               yes     no    no    yes   0:0 0:r
amin                               yes     no    no    yes   0:0 0:r
any                                integer no    no    no
arccos                             yes     no    no    yes   0:0
arccos_                            yes     no    yes   yes
arcsin                             yes     no    no    yes   0:0
arcsin_                            yes     no    yes   yes
arctan                             yes     no    no    yes   0:0
arctan_                            yes     no    yes   yes
argmax                             integer no    no    no
argmin                             integer no    no    no
argsort                            integer no    no    no
argwhere                           integer no    no    no
asin                               yes     no    no    yes   0:0
asin_                              yes     no    yes   yes
atan                               yes     no    no    yes   0:0
atan2                              yes     no    no    yes   0:0 0:1 1:0 1:1
atan2_                             yes     no    yes   yes   0:1 1:1
atan_                              yes     no    yes   yes
avg_pool1d                         yes     no    no    yes   0:0
avg_pool2d                         yes     no    no    yes   0:0
batch_norm                         yes     no    no    yes   0:0 0:3 3:0 3:3 4:0 4:3
bernoulli                          zero    no    no    no
bernoulli_                         zero    no    yes   no
bfloat16                           yes     no    no    no
binary_cross_entropy               yes     no    no    yes   0:0 0:1 1:0 1:1
binary_cross_entropy_with_logits   yes     no    no    yes   0:0 0:1 1:0 1:1
bincount                           integer no    no    no    0:int
bmm                                yes     no    no    yes   0:1 1:0
bool                               integer no    no    no
broadcast_to                       yes     no    yes   no
bucketize                          integer no    no    no
byte                               integer no    no    no
cat                                yes     no    no    no
cdist                              yes     no    no    yes   0:0 0:1 0:r 1:0 1:1 1:r
ceil                               zero    no    no    no
ceil_                              zero    no    yes   no
celu                               yes     no    no    yes   0:0
celu_                              yes     no    yes   yes   0:r
char                               integer no    no    no
chunk                              yes     yes   yes   no
clamp                              yes     no    no    yes   0:0
clamp_                             yes     no    yes   yes
clamp_max                          yes     no    no    yes   0:0
clamp_max_                         yes     no    yes   yes
clamp_min                          yes     no    no    yes   0:0
clamp_min_                         yes     no    yes   yes
clip                               yes     no    no    yes   0:0
clip_                              yes     no    yes   yes
clone                              yes     no    no    no
concat                             yes     no    no    no
concatenate                        yes     no    no    no
contiguous                         yes     no    maybe no
conv1d                             yes     no    no    yes   0:0 0:1 1:0 1:1
conv2d                             yes     no    no    yes   0:0 0:1 1:0 1:1
conv_transpose1d                   yes     no    no    yes   0:0 0:1 1:0 1:1
conv_transpose2d                   yes     no    no    yes   0:0 0:1 1:0 1:1
copy_                              yes     no    yes   no
cos                                yes     no    no    yes   0:0
cos_                               yes     no    yes   yes
cosh                               yes     no    no    yes   0:0
cosh_                              yes     no    yes   yes
cosine_similarity                  yes     no    no    yes   0:0 1:1
count_nonzero                      integer no    no    no
cov                                yes     no    no    yes
cross                              yes     no    no    yes   0:1 1:0
cross_entropy                      yes     no    no    yes   0:1
cummax                             yes     yes   no    yes   0:0
cummin                             yes     yes   no    yes   0:0
cumprod                            yes     no    no    yes   0:0 0:r
cumprod_                           yes     no    yes   yes   0:r
cumsum                             yes     no    no    no
cumsum_                            yes     no    yes   no
deg2rad                            yes     no    no    no
deg2rad_                           yes     no    yes   no
det                                yes     no    no    yes   0:0 0:r
detach                             no      no    yes   no
diag                               yes     no    no    no
diagonal                           yes     no    yes   no
diff                               yes     no    no    no
digamma                            yes     no    no    yes   0:0
digamma_                           yes     no    yes   yes
dist                               yes     no    no    yes   0:0 0:1 0:r 1:0 1:1 1:r
div                                yes     no    no    yes   0:1 1:0 1:1?
div_                               yes     no    yes   yes   0:1 1:1
divide                             yes     no    no    yes   0:1 1:0 1:1
divide_                            yes     no    yes   yes   0:1 1:1
dot                                yes     no    no    yes   0:1 1:0
double                             yes     no    no    no
dropout                            yes     no    maybe maybe
dropout2d                          yes     no    maybe maybe
dropout2d_                         yes     no    yes   yes
dropout_                           yes     no    yes   yes
eigh                               yes     yes   no    yes   0:r
einsum                             yes     no    maybe maybe 1:2 2:1
elu                                yes     no    no    yes   0:0
elu_                               yes     no    yes   yes   0:r
embedding                          yes     no    no    yes   1:0 0:int
empty_like                         no      no    no    no
entropy                            yes     no    no    yes   0:0?
eq                                 integer no    no    no
eq_                                zero    no    yes   no
erf                                yes     no    no    yes   0:0
erf_                               yes     no    yes   yes
erfc                               yes     no    no    yes   0:0
erfc_                              yes     no    yes   yes
erfinv                             yes     no    no    yes   0:0
erfinv_                            yes     no    yes   yes
exp                                yes     no    no    yes   0:r
exp2                               yes     no    no    yes   0:r
exp2_                              yes     no    yes   yes   0:r
exp_                               yes     no    yes   yes   0:r
expand                             yes     no    yes   no
expand_as                          yes     no    yes   no
expit                              yes     no    no    yes   0:r
expm1                              yes     no    no    yes   0:r
expm1_                             yes     no    yes   yes   0:r
exponential_                       zero    no    yes   no
fft                                yes     no    no    yes   0:0
fft2                               yes     no    no    no
fftshift                           yes     no    no    no
fill                               zero    no    no    no
fill_                              zero    no    yes   no
fill_diagonal_                     yes     no    yes   yes
flatten                            yes     no    maybe no
flip                               yes     no    no    no
fliplr                             yes     no    no    no
flipud                             yes     no    no    no
float                              yes     no    maybe no
floor                              zero    no    no    no
floor_                             zero    no    yes   no
fmod                               yes     no    no    maybe 1:0 1:1
fmod_                              yes     no    yes   maybe 1:1
frac                               yes     no    no    no
frac_                              yes     no    yes   no
full_like                          no      no    no    no
gather                             yes     no    no    yes   0:0 0:2 2:int
gaussian_nll_loss                  yes     no    no    yes
ge                                 integer no    no    no
ge_                                zero    no    yes   no
gelu                               yes     no    no    yes   0:0
glu                                yes     no    no    yes   0:0
greater                            integer no    no    no
greater_                           zero    no    yes   no
greater_equal                      integer no    no    no
greater_equal_                     zero    no    yes   no
grid_sample                        yes     no    no    yes   0:0 0:1 1:0 1:1
group_norm                         yes     no    no    yes   0:0
gt                                 integer no    no    no
gt_                                zero    no    yes   no
gumbel_softmax                     yes     no    no    yes   0:r
half                               yes     no    no    no
hardshrink                         yes     no    no    yes   0:0
hardsigmoid                        yes     no    no    yes   0:0
hardsigmoid_                       yes     no    yes   yes
hardswish                          yes     no    no    yes   0:0
hardswish_                         yes     no    yes   yes
hardtanh                           yes     no    no    yes   0:0
hardtanh_                          yes     no    yes   yes
histc                              no      no    no    no
hstack                             yes     no    no    no
huber_loss                         yes     no    no    yes   0:0 0:1 1:0 1:1
hypot                              yes     no    no    yes   0:0 0:r 1:1 1:r
hypot_                             yes     no    yes   yes   0:r 1:1 1:r
ifft                               yes     no    no    yes   0:0
index                              yes     no    maybe maybe 0:1 1:int
index_add                          yes     no    no    maybe 3:2 3:3 2:int
index_add_                         yes     no    yes   maybe 3:2 3:3 2:int
index_copy                         yes     no    no    yes   0:2 3:2 3:3 2:int
index_copy_                        yes     no    yes   yes   0:2 3:2 3:3 2:int
index_fill                         yes     no    no    yes   0:2 2:int
index_fill_                        yes     no    yes   yes   0:2 2:int
index_put_                         yes     no    yes   yes   0:1 2:1 1:int
index_select                       yes     no    no    yes   0:2 2:int
inner                              yes     no    no    yes   0:1 1:0
instance_norm                      yes     no    no    yes   0:0
int                                integer no    no    no
interpolate                        yes     no    no    maybe 0:0?
inv                                yes     no    no    yes   0:r
inverse                            yes     no    no    yes   0:r
isclose                            integer no    no    no
isfinite                           integer no    no    no
isin                               integer no    no    no
isinf                              integer no    no    no
isnan                              integer no    no    no
isneginf                           integer no    no    no
isposinf                           integer no    no    no
isreal                             integer no    no    no
kl_div                             yes     no    no    yes   0:1 1:0 1:1
kl_divergence                      yes     no    no    yes
kron                               yes     no    no    yes
kthvalue                           yes     yes   no    yes
l1_loss                            yes     no    no    yes
layer_norm                         yes     no    no    yes   0:0
le                                 integer no    no    no
le_                                zero    no    yes   no
leaky_relu                         yes     no    no    yes   0:0
leaky_relu_                        yes     no    yes   yes   0:r
lerp                               yes     no    no    maybe 0:2 1:2 2:0 2:1 2:2
lerp_                              yes     no    yes   maybe 0:2 1:2 2:1 2:2
less                               integer no    no    no
less_                              zero    no    yes   no
less_equal                         integer no    no    no
less_equal_                        zero    no    yes   no
lgamma                             yes     no    no    yes   0:0
lgamma_                            yes     no    yes   yes
linear                             yes     no    no    maybe 0:1 1:0
log                                yes     no    no    yes   0:0
log10                              yes     no    no    yes   0:0
log10_                             yes     no    yes   yes
log1p                              yes     no    no    yes   0:0
log1p_                             yes     no    yes   yes
log2                               yes     no    no    yes   0:0
log2_                              yes     no    yes   yes
log_                               yes     no    yes   yes
log_prob                           yes     no    no    yes   0:0? 0:1?
log_softmax                        yes     no    no    yes   0:r
logaddexp                          yes     no    no    yes   0:0 0:1 1:0 1:1
logcumsumexp                       yes     no    no    yes   0:0 0:r
logdet                             yes     no    no    yes
logical_and                        integer no    no    no
logical_and_                       yes     no    yes   no
logical_not                        integer no    no    no
logical_not_                       yes     no    yes   no
logical_or                         integer no    no    no
logical_or_                        yes     no    yes   no
logical_xor                        integer no    no    no
logical_xor_                       yes     no    yes   no
logit                              yes     no    no    yes   0:0
logit_                             yes     no    yes   yes
logsigmoid                         yes     no    no    yes   0:0
logsumexp                          yes     no    no    yes   0:0 0:r
long                               integer no    no    no
lt                                 integer no    no    no
lt_                                zero    no    yes   no
mT                                 yes     no    yes   no
masked_fill                        yes     no    no    yes   0:1 1:int
masked_fill_                       yes     no    yes   yes   0:1 1:int
masked_scatter                     yes     no    no    yes   0:1 2:1 1:int
masked_scatter_                    yes     no    yes   yes   0:1 2:1 1:int
masked_select                      yes     no    no    yes   0:0 0:1 1:int
matmul                             yes     no    no    yes   0:1 1:0
matrix_exp                         yes     no    no    yes   0:0
matrix_rank                        integer no    no    no
max                                yes     maybe no    yes   0:0? 0:1 0:r? 1:0 1:1
max_pool1d                         yes     no    no    yes   0:0
max_pool2d                         yes     no    no    yes   0:0
maximum                            yes     no    no    yes   0:0 0:1 1:0 1:1
mean                               yes     no    no    no
median                             yes     maybe no    yes   0:0? 0:r?
min                                yes     maybe no    yes   0:0? 0:1 0:r? 1:0 1:1
minimum                            yes     no    no    yes   0:0 0:1 1:0 1:1
mish                               yes     no    no    yes   0:0
mish_                              yes     no    yes   yes
mm                                 yes     no    no    yes   0:1 1:0
mod                                yes     no    no    maybe 1:0 1:1
mode                               yes     yes   no    yes
movedim                            yes     no    yes   no
mse_loss                           yes     no    no    yes   0:0 0:1 1:0 1:1
mul                                yes     no    no    yes   0:1 1:0
mul_                               yes     no    yes   yes   0:1
multi_margin_loss                  yes     no    no    yes   0:0 0:1 1:int
multilabel_soft_margin_loss        yes     no    no    yes   0:0 0:1
multinomial                        integer no    no    no
multiply                           yes     no    no    yes   0:1 1:0
multiply_                          yes     no    yes   yes   0:1
mv                                 yes     no    no    yes   0:1 1:0
nan_to_num                         yes     no    no    yes   0:0
nan_to_num_                        yes     no    yes   yes
nanmean                            yes     no    no    yes   0:0
nansum                             yes     no    no    yes   0:0
narrow                             yes     no    yes   no
ne                                 integer no    no    no
ne_                                zero    no    yes   no
neg                                yes     no    no    no
neg_                               yes     no    yes   no
negative                           yes     no    no    no
negative_                          yes     no    yes   no
new_empty                          no      no    no    no
new_full                           no      no    no    no
new_ones                           no      no    no    no
new_tensor                         no      no    no    no
new_zeros                          no      no    no    no
nll_loss                           yes     no    no    yes   0:0 0:1 1:int
nonzero                            integer no    no    no
norm                               yes     no    no    yes   0:0 0:r
normal                             zero    no    no    no
normal_                            zero    no    yes   no
normalize                          yes     no    no    yes   0:0
not_equal                          integer no    no    no
not_equal_                         zero    no    yes   no
one_hot                            integer no    no    no    0:int
ones_like                          no      no    no    no
outer                              yes     no    no    yes   0:1 1:0
pad                                yes     no    no    maybe 0:0?
pairwise_distance                  yes     no    no    yes   0:r 1:r
pdist                              yes     no    no    yes   0:0 0:r
permute                            yes     no    yes   no
pinv                               yes     no    no    yes   0:0 0:r
pixel_shuffle                      yes     no    no    no
pixel_unshuffle                    yes     no    no    no
poisson                            zero    no    no    no
poisson_nll_loss                   yes     no    no    yes   0:1 1:0
pow                                yes     no    no    yes   0:0 0:1 0:r? 1:0 1:1 1:r
pow_                               yes     no    yes   yes   0:1 0:r? 1:1 1:r
prod                               yes     no    no    yes   0:0 0:r
qr                                 yes     yes   no    yes   0:r
quantile                           yes     no    no    yes
rad2deg                            yes     no    no    no
rad2deg_                           yes     no    yes   no
rand_like                          no      no    no    no
randn_like                         no      no    no    no
ravel                              yes     no    maybe no
real                               yes     no    yes   no
reciprocal                         yes     no    no    yes   0:r
reciprocal_                        yes     no    yes   yes   0:r
relu                               yes     no    no    yes   0:r
relu6                              yes     no    no    yes   0:0
relu6_                             yes     no    yes   yes
relu_                              yes     no    yes   yes   0:r
remainder                          yes     no    no    maybe 1:0 1:1
remainder_                         yes     no    yes   maybe 1:1
renorm                             yes     no    no    yes   0:0
renorm_                            yes     no    yes   yes
repeat                             yes     no    no    no
repeat_interleave                  yes     no    no    no
reshape                            yes     no    maybe no
reshape_as                         yes     no    maybe no
rfft                               yes     no    no    yes   0:0
rfft2                              yes     no    no    yes   0:0
rms_norm                           yes     no    no    yes   0:0
roll                               yes     no    no    no
round                              zero    no    no    no
round_                             zero    no    yes   no
rsample                            yes     no    no    maybe
rsqrt                              yes     no    no    yes   0:r
rsqrt_                             yes     no    yes   yes   0:r
sample                             no      no    no    no
scaled_dot_product_attention       yes     no    no    yes
scatter                            yes     no    no    yes   0:2 3:2 2:int
scatter_                           yes     no    yes   yes   0:2 3:2 2:int
scatter_add                        yes     no    no    maybe 3:2 2:int
scatter_add_                       yes     no    yes   maybe 3:2 2:int
searchsorted                       integer no    no    no
select                             yes     no    yes   no
selu                               yes     no    no    yes   0:0
selu_                              yes     no    yes   yes   0:r
sgn                                zero    no    no    yes   0:0 0:r
sgn_                               zero    no    yes   yes   0:r
short                              integer no    no    no
sigmoid                            yes     no    no    yes   0:r
sigmoid_                           yes     no    yes   yes   0:r
sign                               zero    no    no    no
sign_                              zero    no    yes   no
signbit                            integer no    no    no
silu                               yes     no    no    yes   0:0
silu_                              yes     no    yes   yes
sin                                yes     no    no    yes   0:0
sin_                               yes     no    yes   yes
sinc                               yes     no    no    yes   0:0
sinc_                              yes     no    yes   yes
sinh                               yes     no    no    yes   0:0
sinh_                              yes     no    yes   yes
slice                              yes     no    yes   no
smooth_l1_loss                     yes     no    no    yes   0:0 0:1 1:0 1:1
soft_margin_loss                   yes     no    no    yes   0:0 0:1
softmax                            yes     no    no    yes   0:r
softmin                            yes     no    no    yes   0:r
softplus                           yes     no    no    yes   0:0
softshrink                         yes     no    no    yes   0:0
softsign                           yes     no    no    yes   0:0
solve                              yes     no    no    yes   0:0 0:r 1:0 1:r
sort                               yes     yes   no    yes
split                              yes     yes   yes   no
sqrt                               yes     no    no    yes   0:r
sqrt_                              yes     no    yes   yes   0:r
square                             yes     no    no    yes   0:0
square_                            yes     no    yes   yes
squeeze                            yes     no    yes   no
squeeze_                           yes     no    yes   no
stack                              yes     no    no    no
std                                yes     no    no    yes   0:0 0:r
std_mean                           yes     yes   no    yes   0:0 0:r
sub                                yes     no    no    no
sub_                               yes     no    yes   no
subtract                           yes     no    no    no
subtract_                          yes     no    yes   no
sum                                yes     no    no    no
svd                                yes     yes   no    yes   0:r
swapaxes                           yes     no    yes   no
swapaxes_                          yes     no    yes   no
t                                  yes     no    yes   no
t_                                 yes     no    yes   no
take                               yes     no    no    yes   0:0 0:1 1:int
tan                                yes     no    no    yes   0:r
tan_                               yes     no    yes   yes   0:r
tanh                               yes     no    no    yes   0:r
tanh_                              yes     no    yes   yes   0:r
tanhshrink                         yes     no    no    yes
threshold                          yes     no    no    yes   0:0
tile                               yes     no    no    no
topk                               yes     yes   no    yes
trace                              yes     no    no    no
transpose                          yes     no    yes   no
transpose_                         yes     no    yes   no
tril                               yes     no    no    no
tril_                              yes     no    yes   no
triplet_margin_loss                yes     no    no    yes
triu                               yes     no    no    no
triu_                              yes     no    yes   no
true_divide                        yes     no    no    yes   0:1 1:0 1:1
true_divide_                       yes     no    yes   yes   0:1 1:1
trunc                              zero    no    no    no
trunc_                             zero    no    yes   no
type                               yes     no    maybe no
type_as                            yes     no    maybe no
unbind                             yes     yes   yes   no
unflatten                          yes     no    yes   no
uniform_                           zero    no    yes   no
unique                             integer no    no    no    0:int
unsqueeze                          yes     no    yes   no
unsqueeze_                         yes     no    yes   no
var                                yes     no    no    yes   0:0
var_mean                           yes     yes   no    yes   0:0
vector_norm                        yes     no    no    yes   0:0 0:r
view                               yes     no    yes   no
view_as                            yes     no    yes   no
vstack                             yes     no    no    no
where                              yes     no    no    yes   0:1 1:0 2:0? 2:1?
xlogy                              yes     no    no    yes   0:0 0:1 1:0 1:1
xlogy_                             yes     no    yes   yes   0:1 1:1
zero_                              zero    no    yes   no
zeros_like                         no      no    no    no
"""
